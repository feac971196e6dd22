//! A client of either protocol: its socket, and the ways in which its connection may end.

use fastrand::Rng;

use crate::broker::{Broker, Socket};
use crate::model::{HANGING, Model, Queue};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Parting {
    /// The broker has answered the client's close.
    Agreed,
    Forced,
}

pub trait Dialect {
    /// Sends something at random.
    fn act(&mut self, model: &mut Model, rng: &mut Rng);
    /// Acknowledges what it holds, and makes room for more.
    fn finish_work(&mut self, model: &mut Model);
    fn close(&mut self);
    fn take_output(&mut self) -> Vec<u8>;
    /// Takes whole frames, up to a close.
    fn read(&mut self, input: &mut &[u8], model: &mut Model) -> Option<Parting>;
    fn check_answered(&self);
    /// One for each consumer.
    fn consumed_queues(&self) -> Vec<Queue>;
    /// The broker has nothing more to do for it. If it `is_done`, it has done all that was asked.
    fn end(&mut self, is_done: bool, model: &mut Model);
}

pub struct Client {
    pub socket: usize,
    pub dialect: Box<dyn Dialect>,
    input: Vec<u8>,
    pub is_leaving: bool,
    /// Whether an operator has closed it.
    pub is_banned: bool,
    pub is_deaf: bool,
    has_agreed: bool,
}

impl Client {
    pub fn connect(dialect: Box<dyn Dialect>, shard: usize, broker: &mut Broker) -> Self {
        let (socket, input) = (broker.accept(shard), Vec::new());
        Self {
            socket,
            dialect,
            input,
            is_leaving: false,
            is_banned: false,
            is_deaf: false,
            has_agreed: false,
        }
    }

    pub fn close(&mut self) {
        if !std::mem::replace(&mut self.is_leaving, true) {
            self.dialect.close();
        }
    }

    /// Only `kept_bytes` of what the broker has yet to read still reach it.
    pub fn drop_socket(&mut self, kept_bytes: usize, socket: &mut Socket) {
        socket.to_broker.truncate(kept_bytes);
        (socket.is_dropped, self.is_leaving) = (true, true);
    }

    /// Returns whether it had anything to send.
    pub fn write(&mut self, socket: &mut Socket) -> bool {
        let output = self.dialect.take_output();
        if !socket.is_dropped {
            socket.to_broker.extend(&output);
        }
        !output.is_empty()
    }

    /// Returns whether the connection is over at both ends.
    pub fn read(&mut self, socket: &mut Socket, model: &mut Model) -> bool {
        if !socket.is_dropped && !self.is_deaf {
            self.input.append(&mut socket.to_client);
            let mut rest = &self.input[..];
            let parting = self.dialect.read(&mut rest, model);
            self.input = rest.to_vec();
            self.write(socket);
            let is_excused = self.is_banned || model.is_stopping;
            match parting {
                Some(Parting::Agreed) => {
                    self.dialect.check_answered();
                    self.has_agreed = true;
                }
                Some(Parting::Forced) => assert!(is_excused, "the broker closed for no cause"),
                // It waits only so long for a client to read the answer to its close.
                None if socket.is_closed => assert!(is_excused || self.is_leaving, "{HANGING}"),
                None => return false,
            }
            self.drop_socket(usize::MAX, socket);
        }
        if socket.is_forgotten() {
            self.dialect.end(self.has_agreed, model);
        }
        socket.is_forgotten()
    }
}
