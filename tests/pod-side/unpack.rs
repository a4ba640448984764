//! Writes the source that build.rs has listed for embedding into the folder that is given as the argument.

use std::path::PathBuf;
use std::{env, fs, io};

const SOURCE: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/source.rs"));

fn main() -> io::Result<()> {
    let folder = PathBuf::from(env::args_os().nth(1).expect("a folder is given"));
    for (name, content) in SOURCE {
        let path = folder.join(name);
        fs::create_dir_all(path.parent().expect("the file is inside the folder"))?;
        fs::write(path, content)?;
    }
    Ok(())
}
