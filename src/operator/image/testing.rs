//! Stand-ins for the programs in the image, and the servers of tests.

use std::fs;
use std::net::SocketAddr;

use axum::Router;
use flate2::Compression;
use flate2::write::GzEncoder;
use object::elf::{EM_AARCH64, EM_X86_64};
use tempfile::NamedTempFile;
use tokio::net::TcpListener;

use super::archive::Archive;
use super::download::{Download, Form};
use crate::operator::settings::Arch;

const ELF_HEADER_BYTES: usize = 64;

pub fn file_with(content: impl AsRef<[u8]>) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, content).unwrap();
    file
}

/// The header of an executable that needs no library, and then `text`.
pub fn fake_executable(arch: Arch, text: &str) -> Vec<u8> {
    let machine = match arch {
        Arch::Amd64 => EM_X86_64,
        Arch::Arm64 => EM_AARCH64,
    };
    let mut bytes = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0\x02\0".to_vec();
    bytes.extend(machine.to_le_bytes());
    bytes.resize(ELF_HEADER_BYTES, 0);
    bytes.extend(text.as_bytes());
    bytes
}

/// A file that holds a `fake_tarball`, as if it had been downloaded.
pub fn package_at(file: &NamedTempFile) -> Download {
    Download { path: file.path().to_owned(), form: Form::Package { member: "package/claude", sha512: "" } }
}

pub fn tar_gz(files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = Archive::new(GzEncoder::new(Vec::new(), Compression::fast()));
    for (name, content) in files {
        archive.add_file(name, content).unwrap();
    }
    archive.finish().unwrap().finish().unwrap()
}

/// A tarball that is laid out like the npm package, with `binary` as Claude Code.
pub fn fake_tarball(binary: &str) -> Vec<u8> {
    tar_gz(&[("package/README.md", b"not wanted"), ("package/claude", binary.as_bytes())])
}

pub async fn serve_on_loopback(routes: Router) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(axum::serve(listener, routes).into_future());
    address
}
