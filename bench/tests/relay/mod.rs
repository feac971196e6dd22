//! The least of a broker that the harness can run against: it hands one publisher's messages to one consumer, and
//! does one thing wrong when asked to, which no real broker would oblige with.

#[path = "../../examples/floor/answers.rs"]
mod answers;

use std::io::{BufReader, Read, Result, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;
use std::time::Duration;

use answers::{CONSUME, PUBLISH, answer, method};

/// The number of the message that meets the fault.
const VICTIM: u64 = 50;
pub const PAUSE: Duration = Duration::from_millis(300);

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    None,
    Lose,
    Duplicate,
    Reorder,
    Pause,
    CloseChannel,
    RefuseLogin,
    Silence,
}

pub struct Relay {
    pub port: u16,
    fault: Fault,
    consumer: Mutex<Option<TcpStream>>,
    subscribed: Condvar,
    /// Declared and not deleted.
    pub queues: Mutex<i32>,
}

fn close_fields(code: u16, text: &str) -> Vec<u8> {
    [&code.to_be_bytes()[..], &[text.len() as u8], text.as_bytes(), &[0; 4]].concat()
}

fn read_frame(input: &mut impl Read) -> Result<Vec<u8>> {
    let mut frame = vec![0; 7];
    input.read_exact(&mut frame)?;
    frame.resize(u32::from_be_bytes(frame[3..].try_into().unwrap()) as usize + 8, 0);
    input.read_exact(&mut frame[7..])?;
    Ok(frame)
}

impl Relay {
    pub fn start(fault: Fault) -> Arc<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let relay = Arc::new(Self {
            port,
            fault,
            consumer: None.into(),
            subscribed: Condvar::new(),
            queues: 0.into(),
        });
        let handle = relay.clone();
        thread::spawn(move || {
            for stream in listener.incoming() {
                let relay = relay.clone();
                thread::spawn(move || relay.serve(stream?));
            }
        });
        handle
    }

    fn serve(&self, mut stream: TcpStream) -> Result<()> {
        stream.set_nodelay(true)?;
        let mut input = BufReader::new(stream.try_clone()?);
        input.read_exact(&mut [0; 8])?;
        stream.write_all(&answers::start())?;
        let (mut count, mut held) = (0, Vec::new());
        loop {
            let frame = read_frame(&mut input)?;
            let answer = match answers::ids(&frame) {
                (10, 11) if self.fault == Fault::Silence => continue,
                (10, 11) if self.fault == Fault::RefuseLogin => {
                    method(10, 50, &close_fields(403, "ACCESS_REFUSED"))
                }
                ids @ (50, id) => {
                    *self.queues.lock().unwrap() += if id == 10 { 1 } else { -1 };
                    answer(ids).unwrap()
                }
                CONSUME => {
                    // Locked first, or a publish could still reach the last run's consumer.
                    let mut consumer = self.consumer.lock().unwrap();
                    stream.write_all(&answer(CONSUME).unwrap())?;
                    *consumer = Some(stream.try_clone()?);
                    self.subscribed.notify_all();
                    continue;
                }
                PUBLISH => {
                    count += 1;
                    let mut deliver = Vec::new();
                    answers::deliver(count, &mut deliver);
                    let message =
                        [deliver, read_frame(&mut input)?, read_frame(&mut input)?].concat();
                    self.deliver(
                        message,
                        if count == VICTIM { self.fault } else { Fault::None },
                        &mut held,
                    )?;
                    continue;
                }
                ids => answer(ids).unwrap_or_default(),
            };
            stream.write_all(&answer)?;
        }
    }

    fn deliver(&self, mut message: Vec<u8>, fault: Fault, held: &mut Vec<u8>) -> Result<()> {
        message.append(held);
        match fault {
            Fault::Lose => message.clear(),
            Fault::Duplicate => message.extend_from_within(..),
            Fault::Reorder => held.append(&mut message),
            Fault::Pause => thread::sleep(PAUSE),
            Fault::CloseChannel => {
                message = method(20, 40, &close_fields(406, "PRECONDITION_FAILED - no"))
            }
            _ => {}
        }
        let consumer = self
            .subscribed
            .wait_while(self.consumer.lock().unwrap(), |consumer| consumer.is_none());
        consumer.unwrap().as_mut().unwrap().write_all(&message)
    }
}
