//! Length-delimited messages on the pipes between an agent and its child.

use std::io::{self, ErrorKind, Read, Write};

use prost::Message;

/// Far above any real message. It keeps stray text on the pipe from being taken for a huge length.
const MAX_MESSAGE_BYTES: usize = 64 << 20;
const MAX_VARINT_BYTES: usize = 10;

/// Writes one message and flushes it.
pub fn write_message(writer: &mut impl Write, message: &impl Message) -> io::Result<()> {
    writer.write_all(&message.encode_length_delimited_to_vec())?;
    writer.flush()
}

/// Blocks for one message. `None` means that the pipe closed between messages.
pub fn read_message<M: Message + Default>(reader: &mut impl Read) -> io::Result<Option<M>> {
    let mut prefix = Vec::new();
    while prefix.last().is_none_or(|byte| byte & 0x80 != 0) && prefix.len() < MAX_VARINT_BYTES {
        let mut byte = [0];
        match reader.read_exact(&mut byte) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof && prefix.is_empty() => return Ok(None),
            result => result?,
        }
        prefix.push(byte[0]);
    }
    let length = prost::decode_length_delimiter(prefix.as_slice())?;
    if length > MAX_MESSAGE_BYTES {
        return Err(io::Error::new(ErrorKind::InvalidData, format!("a message claims {length} bytes")));
    }
    let mut body = vec![0; length];
    reader.read_exact(&mut body)?;
    Ok(Some(M::decode(body.as_slice())?))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Failure;

    #[test]
    fn messages_come_back_in_order_and_then_the_end() {
        let sent = [0, 1, 127, 128, 70_000].map(|length| Failure { kind: 0, message: "x".repeat(length) });
        let mut pipe = Vec::new();
        for message in &sent {
            write_message(&mut pipe, message).unwrap();
        }
        let mut reader = pipe.as_slice();
        let received: Vec<Failure> = std::iter::from_fn(|| read_message(&mut reader).unwrap()).collect();
        assert_eq!(received, sent);
    }

    #[test]
    fn a_cut_or_absurd_message_is_an_error() {
        for bytes in [&[5, 1][..], &[0x80], &[0xff; 12], &[0xff, 0xff, 0xff, 0xff, 0x0f]] {
            assert!(read_message::<Failure>(&mut &*bytes).is_err(), "{bytes:?}");
        }
    }
}
