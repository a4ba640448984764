//! The relay: listens on a sandbox's loopback, and carries each connection over its own stdin and stdout.
//!
//! It decides nothing and holds no secret. The sandbox can replace it, so the brain trusts nothing that it says.
//!
//! Usage: `relay PORT FOLDER CERTIFICATE`

mod frame;

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, MutexGuard};
use std::{env, fs, process, thread};

use frame::{ConnectionId, HEADER_BYTES, Header, MAX_CONNECTIONS, MAX_DATA_BYTES, WINDOW_TO_BRAIN, WINDOW_TO_SANDBOX};

const INPUT_BUFFER_BYTES: usize = 1 << 20;

struct Relay {
    /// This is stdout without its buffer, which would look for line ends.
    output: Mutex<File>,
    connections: Mutex<HashMap<ConnectionId, Connection>>,
    /// Each message lets one more connection in.
    free_places: Sender<()>,
}

/// The ways to a connection's two threads.
struct Connection {
    data: Sender<Vec<u8>>,
    credit: Sender<u32>,
}

struct Certificate {
    file: PathBuf,
    text: String,
}

impl Certificate {
    fn save(&self) -> io::Result<()> {
        fs::write(&self.file, &self.text)
    }
}

fn main() -> io::Result<()> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let [port, folder, certificate] = arguments.as_slice() else { return Err(ErrorKind::InvalidInput.into()) };
    let listener = listen(port.parse().map_err(io::Error::other)?)?;
    let port = listener.local_addr()?.port();
    let certificate = Certificate { file: frame::certificate_file(folder, port).into(), text: certificate.clone() };
    certificate.save()?;

    let (free_places, places) = mpsc::channel();
    let output = Mutex::new(io::stdout().as_fd().try_clone_to_owned()?.into());
    let relay = Arc::new(Relay { output, connections: Mutex::default(), free_places });
    for _ in 0..MAX_CONNECTIONS {
        relay.free_a_place();
    }
    relay.send(&Header::Listening { port }.encode());
    let accepting = relay.clone();
    thread::spawn(move || {
        let Err(error) = accepting.accept(&listener, &places, &certificate) else { return };
        // The brain starts a new relay for the next command.
        eprintln!("relay: {error}");
        process::exit(1);
    });
    relay.receive()
}

/// The usual port lets a background job find the next relay. Another program may have taken it.
fn listen(usual_port: u16) -> io::Result<TcpListener> {
    TcpListener::bind((Ipv4Addr::LOCALHOST, usual_port)).or_else(|_| TcpListener::bind((Ipv4Addr::LOCALHOST, 0)))
}

impl Relay {
    fn accept(
        self: &Arc<Self>,
        listener: &TcpListener,
        places: &Receiver<()>,
        certificate: &Certificate,
    ) -> io::Result<()> {
        for (id, ()) in (0..=ConnectionId::MAX).zip(places) {
            let socket = Arc::new(listener.accept()?.0);
            if !certificate.file.exists() {
                // A command has cleared out the folder. If it is full now, a later connection tries again.
                let _ = certificate.save();
            }
            // A socket that its program has closed already refuses the option, and needs none.
            let _ = socket.set_nodelay(true);
            let (data, data_to_write) = mpsc::channel();
            let (credit, credit_to_use) = mpsc::channel();
            self.connections().insert(id, Connection { data, credit });
            self.send(&Header::Open { id }.encode());

            let (relay, reader) = (self.clone(), socket.clone());
            thread::Builder::new().spawn(move || relay.read_socket(id, &reader, &credit_to_use))?;
            let relay = self.clone();
            thread::Builder::new().spawn(move || relay.write_socket(id, &socket, &data_to_write))?;
        }
        Err(io::Error::other("the connections' ids are used up"))
    }

    /// Hands the brain's frames to their connections, until stdin ends.
    fn receive(&self) -> io::Result<()> {
        let mut input = BufReader::with_capacity(INPUT_BUFFER_BYTES, io::stdin().lock());
        let mut header = [0; HEADER_BYTES];
        // A send fails only if that thread has ended with its socket, and then the brain has been told.
        while input.read_exact(&mut header).is_ok() {
            match Header::decode(header) {
                Some(Header::Data { id, bytes }) => {
                    let mut data = vec![0; bytes as usize];
                    input.read_exact(&mut data)?;
                    if let Some(connection) = self.connections().get(&id) {
                        let _ = connection.data.send(data);
                    }
                }
                Some(Header::Credit { id, bytes }) => {
                    if let Some(connection) = self.connections().get(&id) {
                        let _ = connection.credit.send(bytes);
                    }
                }
                Some(Header::Close { id }) => {
                    self.connections().remove(&id);
                    self.free_a_place();
                }
                _ => return Err(ErrorKind::InvalidData.into()),
            }
        }
        Ok(())
    }

    fn read_socket(&self, id: ConnectionId, mut socket: &TcpStream, more_credit: &Receiver<u32>) {
        let mut buffer = vec![0; MAX_DATA_BYTES as usize];
        let mut credit = WINDOW_TO_BRAIN;
        loop {
            if credit == 0 {
                let Ok(more) = more_credit.recv() else { break };
                credit = more;
            }
            let room = credit.min(MAX_DATA_BYTES) as usize;
            let Ok(length @ 1..) = socket.read(&mut buffer[..room]) else { break };
            self.send(&frame::data_frame(id, &buffer[..length]));
            credit -= length as u32;
        }
        self.send(&Header::Close { id }.encode());
        // To close a socket with unread data would reset it, and the program could miss the answer.
        let _ = io::copy(&mut socket, &mut io::sink());
    }

    fn write_socket(&self, id: ConnectionId, mut socket: &TcpStream, chunks: &Receiver<Vec<u8>>) {
        let mut written = 0;
        for chunk in chunks {
            if socket.write_all(&chunk).is_err() {
                self.send(&Header::Close { id }.encode());
                break;
            }
            written += chunk.len() as u32;
            if written >= WINDOW_TO_SANDBOX / 4 {
                self.send(&Header::Credit { id, bytes: written }.encode());
                written = 0;
            }
        }
        // The program may have gone already.
        let _ = socket.shutdown(Shutdown::Write);
    }

    fn send(&self, frame: &[u8]) {
        let mut output = self.output.lock().expect("a panic ends the relay");
        if output.write_all(frame).is_err() {
            process::exit(1);
        }
    }

    fn free_a_place(&self) {
        // Nobody takes places only while the process ends.
        let _ = self.free_places.send(());
    }

    fn connections(&self) -> MutexGuard<'_, HashMap<ConnectionId, Connection>> {
        self.connections.lock().expect("a panic ends the relay")
    }
}
