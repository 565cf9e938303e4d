use std::io::{BufRead, BufReader};

use testkit::PATIENCE;

use super::*;

/// A disk that takes `room` more bytes.
#[derive(Clone, Default)]
struct Disk(Arc<Mutex<Contents>>);

#[derive(Default)]
struct Contents {
    bytes: Vec<u8>,
    room: usize,
}

impl Write for Disk {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut disk = self.0.lock();
        let count = bytes.len().min(disk.room);
        disk.room -= count;
        disk.bytes.extend(&bytes[..count]);
        if count == 0 { Err(ErrorKind::StorageFull.into()) } else { Ok(count) }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn every_line_is_either_written_in_order_or_counted() {
    const LINES: u64 = 100_000;
    for is_nonblocking in [false, true] {
        let ((reader, writer), queue) = (io::pipe().unwrap(), LineQueue::new(200_000));
        rustix::io::ioctl_fionbio(&writer, is_nonblocking).unwrap();
        queue.start("test", writer).unwrap();
        (0..LINES).for_each(|number| queue.push(format!("{number:09}")));
        // No one reads yet, so this has to give up.
        assert!(!queue.flush(Duration::from_millis(50)));
        queue.lift_limit();
        queue.push("end".into());

        let lines = BufReader::new(reader).lines().map(Result::unwrap);
        let written: Vec<_> = lines.take_while(|line| line != "end").collect();
        assert!(written.is_sorted() && written.len() >= 20_000 && queue.lost() > 0);
        assert_eq!(written.len() as u64 + queue.lost(), LINES);
    }
}

#[test]
fn a_failed_write_is_counted_and_spoils_no_later_line() {
    let (disk, queue) = (Disk::default(), LineQueue::new(1000));
    disk.0.lock().room = 6;
    ["one", "two", "three"].into_iter().for_each(|line| queue.push(line.into()));
    queue.start("test", disk.clone()).unwrap();
    queue.flush(PATIENCE);
    assert_eq!(queue.lost(), 2);

    disk.0.lock().room = 100;
    queue.push("four".into());
    queue.flush(PATIENCE);
    assert_eq!(disk.0.lock().bytes, b"one\ntw\nfour\n");
}

#[test]
fn a_line_is_confirmed_only_once_it_is_written() {
    let (disk, queue) = (Disk::default(), LineQueue::new(4));
    let (mut queued, dropped) =
        (queue.push_confirmed("one".into()), queue.push_confirmed("two".into()));
    assert!(dropped.blocking_recv().is_err());
    assert_eq!(queued.try_recv(), Err(oneshot::error::TryRecvError::Empty));
    queue.start("test", disk.clone()).unwrap();
    assert!(queued.blocking_recv().is_err());

    queue.flush(PATIENCE);
    disk.0.lock().room = 100;
    queue.push_confirmed("three".into()).blocking_recv().unwrap();
    assert_eq!(disk.0.lock().bytes, b"three\n");
}
