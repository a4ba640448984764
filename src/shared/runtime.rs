//! Starts and stops the async runtime.

/// Runs a command to its end. A read of stdin that is still blocked at that point is abandoned.
pub fn block_on<T>(mut builder: tokio::runtime::Builder, command: impl Future<Output = T>) -> T {
    let runtime = builder.enable_all().build().expect("the operating system can start a runtime");
    let outcome = runtime.block_on(Box::pin(command));
    runtime.shutdown_background();
    outcome
}
