//! Writes the source that build.rs has listed for embedding into the folder that is given as the argument.

use std::path::PathBuf;
use std::{env, fs, io};

struct EmbeddedFile {
    path: &'static str,
    content: &'static [u8],
}

const SOURCE: &[EmbeddedFile] = include!(concat!(env!("OUT_DIR"), "/pod_source.rs"));

fn main() -> io::Result<()> {
    let folder = PathBuf::from(env::args_os().nth(1).expect("a folder is given"));
    for file in SOURCE {
        let path = folder.join(file.path);
        fs::create_dir_all(path.parent().expect("the file is inside the folder"))?;
        fs::write(path, file.content)?;
    }
    Ok(())
}
