//! A bare glommio loop. Each publisher's task writes what it has read straight to the consumer's socket.

use std::cell::RefCell;
use std::io::{self, Result};
use std::os::fd::{FromRawFd, IntoRawFd};
use std::rc::Rc;
use std::time::Duration;

use futures_lite::io::{WriteHalf, split};
use futures_lite::{AsyncReadExt, AsyncWriteExt};
use glommio::net::{TcpListener, TcpStream};
use glommio::sync::RwLock;
use glommio::timer::sleep;
use glommio::{LocalExecutorBuilder, spawn_local};

use super::answers::{self, CONSUME, PUBLISH};

/// Two of the harness's largest frames.
const BUFFER_BYTES: usize = 256 << 10;
/// As in Leveret, a timer bounds the stall when glommio parks with a runnable task.
const TICK: Duration = Duration::from_millis(10);
/// A publisher may begin just before its consumer has subscribed.
const SUBSCRIPTION_TICKS: usize = 500;
const METHOD_FRAME: u8 = 1;

type Writer = Rc<RwLock<WriteHalf<TcpStream>>>;
type Consumer = Rc<RefCell<Option<Writer>>>;

pub fn run(listener: std::net::TcpListener) -> Result<()> {
    LocalExecutorBuilder::default().io_memory(0).make()?.run(async {
        // SAFETY: the socket listens, and its ownership passes to glommio.
        let listener = unsafe { TcpListener::from_raw_fd(listener.into_raw_fd()) };
        let _ticks = spawn_local(async {
            loop {
                sleep(TICK).await;
            }
        });
        let consumer = Consumer::default();
        loop {
            spawn_local(serve(listener.accept().await?, consumer.clone())).detach();
        }
    })
}

async fn serve(stream: TcpStream, consumer: Consumer) -> Result<()> {
    stream.set_nodelay(true)?;
    let (mut reader, writer) = split(stream);
    let writer = Rc::new(RwLock::new(writer));
    let mut buffer = vec![0; BUFFER_BYTES];
    reader.read_exact(&mut buffer[..8]).await?;
    write(&writer, &answers::start()).await?;
    let (mut filled, mut tag, mut deliveries) = (0, 0, Vec::new());
    let mut subscription = None;
    loop {
        match reader.read(&mut buffer[filled..]).await? {
            0 => return Ok(()),
            count => filled += count,
        }
        let mut rest = &buffer[..filled];
        while let Some(frame) = take_frame(&mut rest) {
            if frame[0] != METHOD_FRAME {
                deliveries.extend_from_slice(frame);
                continue;
            }
            let ids = answers::ids(frame);
            if ids == PUBLISH {
                tag += 1;
                answers::deliver(tag, &mut deliveries);
                continue;
            }
            let answer = answers::answer(ids).ok_or(io::ErrorKind::Unsupported)?;
            write(&writer, &answer).await?;
            if ids == CONSUME {
                subscription.get_or_insert_with(|| Subscription(consumer.clone(), writer.clone()));
                consumer.replace(Some(writer.clone()));
            }
        }
        let used = filled - rest.len();
        buffer.copy_within(used..filled, 0);
        filled -= used;
        if !deliveries.is_empty() {
            write(&await_consumer(&consumer).await?, &deliveries).await?;
            deliveries.clear();
        }
    }
}

/// Forgets a consumer when its connection ends, unless another has taken its place.
struct Subscription(Consumer, Writer);

impl Drop for Subscription {
    fn drop(&mut self) {
        self.0.borrow_mut().take_if(|writer| Rc::ptr_eq(writer, &self.1));
    }
}

fn take_frame<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let size = u32::from_be_bytes(*input.get(3..)?.first_chunk()?);
    input.split_off(..size as usize + 8)
}

async fn await_consumer(consumer: &Consumer) -> Result<Writer> {
    for _ in 0..SUBSCRIPTION_TICKS {
        if let Some(writer) = consumer.borrow().clone() {
            return Ok(writer);
        }
        sleep(TICK).await;
    }
    Err(io::ErrorKind::NotConnected.into())
}

async fn write(writer: &Writer, bytes: &[u8]) -> Result<()> {
    writer.write().await?.write_all(bytes).await
}
