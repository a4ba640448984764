//! The bytes of one frame of a link.

use bytes::{Buf, BufMut, Bytes};

/// What a frame carries. The numbers are part of the protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameKind {
    /// A heartbeat. It acknowledges like any frame, but takes up no number and is never repeated.
    Ping = 0,
    Message = 1,
    /// Leave to send one more frame of data.
    Credit = 2,
    Data = 3,
    Stderr = 4,
}

impl FrameKind {
    fn from_byte(byte: u8) -> Self {
        let kinds = [Self::Ping, Self::Message, Self::Credit, Self::Data, Self::Stderr];
        // An unknown kind is read as a message, so that the receiver reports that it is not understood.
        kinds.into_iter().find(|kind| *kind as u8 == byte).unwrap_or(Self::Message)
    }
}

#[derive(Clone, Debug)]
pub struct Frame {
    pub kind: FrameKind,
    pub payload: Bytes,
}

impl Frame {
    pub fn empty(kind: FrameKind) -> Self {
        Self { kind, payload: Bytes::new() }
    }
}

/// What precedes each payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub kind: FrameKind,
    /// The frame's place among those of its sender, from zero.
    pub number: u64,
    /// How many frames the sender has received.
    pub acknowledged: u64,
    pub payload_bytes: u32,
}

impl Header {
    pub const BYTES: usize = 21;

    pub fn encode(self) -> [u8; Self::BYTES] {
        let mut bytes = [0; Self::BYTES];
        let mut rest = &mut bytes[..];
        rest.put_u8(self.kind as u8);
        rest.put_u64(self.number);
        rest.put_u64(self.acknowledged);
        rest.put_u32(self.payload_bytes);
        bytes
    }

    pub fn decode(bytes: [u8; Self::BYTES]) -> Self {
        let mut rest = &bytes[..];
        Self {
            kind: FrameKind::from_byte(rest.get_u8()),
            number: rest.get_u64(),
            acknowledged: rest.get_u64(),
            payload_bytes: rest.get_u32(),
        }
    }
}
