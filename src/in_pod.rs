//! The commands that run inside the brain pod. They read no `.env`, and are all that a build without the `operator` feature has.

use std::net::{IpAddr, SocketAddr};

use anyhow::Result;
use clap::Subcommand;

use crate::brain::{self, readings};
use crate::hands::Options;
use crate::report::{Exit, Failure};

#[derive(Subcommand)]
pub enum Pod {
    /// The brain's main process
    Serve,
    /// Joins stdio to the main process
    Attach,
    /// Prints the pod's kernel, sockets and MCP configuration
    Facts,
    /// Tries TCP connections
    Dial { targets: Vec<SocketAddr> },
    /// Tries a sandbox with no token, a wrong one and the right one
    Tokens { address: IpAddr },
}

fn run(command: impl Future<Output = Result<()>>) -> Exit {
    let Err(error) = crate::block_on(tokio::runtime::Builder::new_current_thread(), command) else {
        return Exit::Success;
    };
    let failure = Failure::of(&error);
    eprintln!("error: {failure}");
    failure.exit
}

pub fn mcp(options: Options) -> Exit {
    run(crate::hands::serve(options))
}

impl Pod {
    pub fn run(self) -> Exit {
        run(async {
            let answer = match self {
                Self::Serve => return brain::serve().await,
                Self::Attach => return brain::attach().await,
                Self::Facts => readings::facts()?,
                Self::Dial { targets } => readings::dial(targets).await,
                Self::Tokens { address } => readings::try_tokens(address).await?,
            };
            println!("{answer}");
            Ok(())
        })
    }
}

#[cfg(not(feature = "operator"))]
pub fn main() -> Exit {
    /// The brain pod's side of bh
    #[derive(clap::Parser)]
    #[command(name = "bh", version)]
    enum Cli {
        /// Serves the hands' tools over stdio
        Mcp(Options),
        #[command(subcommand, hide = true)]
        Pod(Pod),
    }
    match clap::Parser::parse() {
        Cli::Mcp(options) => mcp(options),
        Cli::Pod(command) => command.run(),
    }
}
