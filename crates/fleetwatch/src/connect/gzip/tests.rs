use std::io::Write;

use flate2::{Compression, write::GzEncoder};
use futures::{FutureExt, StreamExt};

use super::*;

fn compress(text: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(text).unwrap();
    encoder.finish().unwrap()
}

/// A compressed response that arrives in pieces of `size`, and then ends or stays open.
fn response(gzip: &Gzip, bytes: &[u8], size: usize, stays_open: bool) -> ResponseBody {
    let frames: Vec<_> =
        bytes.chunks(size).map(|piece| Ok(Frame::data(Bytes::copy_from_slice(piece)))).collect();
    let frames = stream::iter(frames).chain(stream::pending().take(stays_open.into()));
    let response = Response::builder().header(header::CONTENT_ENCODING, GZIP);
    gzip.expand(response.body(StreamBody::new(frames).boxed_unsync()).unwrap()).into_body()
}

/// All that can be read without waiting.
fn read(mut body: ResponseBody) -> Result<Vec<u8>, Error> {
    let mut text = Vec::new();
    while let Some(Some(frame)) = body.frame().now_or_never() {
        let chunk = frame?.into_data().unwrap();
        assert!(chunk.len() <= CHUNK_BYTES);
        text.extend(chunk);
    }
    Ok(text)
}

#[test]
fn several_members_are_one_body_however_they_are_cut() {
    let parts = [b"first".repeat(50_000), Vec::new(), b"second".to_vec(), vec![7; 2 * CHUNK_BYTES]];
    let bytes: Vec<u8> = parts.iter().flat_map(|part| compress(part)).collect();
    for size in [1, 7, 100, bytes.len()] {
        assert_eq!(read(response(&Gzip::new(true), &bytes, size, false)).unwrap(), parts.concat());
    }
}

#[test]
fn what_a_server_has_flushed_comes_out_before_its_member_ends() {
    let event = b"event\n".repeat(40_000);
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(&event).unwrap();
    encoder.flush().unwrap();
    assert_eq!(read(response(&Gzip::new(true), encoder.get_ref(), 4096, true)).unwrap(), event);
}

#[test]
fn a_body_that_is_cut_short_is_an_error_and_leaves_gzip_on() {
    let (gzip, bytes) = (Gzip::new(true), compress(b"text"));
    for length in 1..bytes.len() {
        let error = read(response(&gzip, &bytes[..length], 5, false)).unwrap_err();
        assert_eq!(error.message(), "the reply ends within its gzip");
    }
    assert!(gzip.ask(&mut HeaderMap::new()));
}

#[test]
fn a_bomb_or_a_wrong_checksum_turns_gzip_off() {
    let bomb = compress(&[0; 1 << 20]).repeat(200);
    let mut damaged = compress(b"text");
    *damaged.iter_mut().nth_back(5).unwrap() ^= 1;
    for (bytes, fault) in [(bomb, "expands too far"), (damaged, "is damaged")] {
        let gzip = Gzip::new(true);
        let error = read(response(&gzip, &bytes, 4096, false)).unwrap_err();
        assert!(error.message().contains(fault) && error.is_remedied(), "{error}");
        assert!(!gzip.ask(&mut HeaderMap::new()));
    }
}

#[test]
fn a_caller_that_names_an_encoding_keeps_it() {
    let identity = HeaderValue::from_static("identity");
    let mut headers = HeaderMap::from_iter([(header::ACCEPT_ENCODING, identity.clone())]);
    assert!(!Gzip::new(true).ask(&mut headers));
    assert_eq!(headers[header::ACCEPT_ENCODING], identity);
}
