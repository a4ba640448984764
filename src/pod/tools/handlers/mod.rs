//! The tools, one to a file. Each tells the gate what the policy may see, and does its work only inside `Gate::pass`.

mod command_note;
pub mod create_sandbox;
pub mod delete_sandbox;
pub mod download_file;
pub mod edit_file;
pub mod execute_command;
mod file_call;
pub mod file_exists;
pub mod get_sandbox_status;
pub mod http_request;
pub mod list_files;
pub mod result_size;
pub mod upload_file;
