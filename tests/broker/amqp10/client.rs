//! fe2o3-amqp, a real client library, behind blocking calls that each have a time limit.

use std::fmt::Debug;

use fe2o3_amqp::connection::ConnectionHandle;
use fe2o3_amqp::link::delivery::Delivery;
use fe2o3_amqp::sasl_profile::SaslProfile;
use fe2o3_amqp::session::SessionHandle;
pub use fe2o3_amqp::types::messaging::*;
pub use fe2o3_amqp::types::primitives::{Array, Symbol, Value};
use fe2o3_amqp::{Connection, Receiver, Sender, Session};
use leveret_shards::topology::unguessable_name;

use crate::support::{Broker, QUIET, wait, within};

pub type Mail = Message<Body<Value>>;

pub struct Client10 {
    pub session: SessionHandle<()>,
    pub connection: ConnectionHandle<()>,
}

impl Client10 {
    pub fn connect(broker: &Broker) -> Self {
        Self::named(broker, &unguessable_name(""))
    }

    pub fn named(broker: &Broker, container: &str) -> Self {
        let login = SaslProfile::Plain { username: "guest".into(), password: "guest".into() };
        let builder = Connection::builder().container_id(container).sasl_profile(login);
        let mut connection = wait(builder.open(&*format!("amqp://{}", broker.amqp))).unwrap();
        Self { session: wait(Session::begin(&mut connection)).unwrap(), connection }
    }

    pub fn try_sender(&mut self, target: impl Into<Target>) -> Result<Outbox, String> {
        let builder = Sender::builder().name(unguessable_name("")).target(target.into());
        wait(builder.attach(&mut self.session)).map(Outbox).map_err(|error| format!("{error:?}"))
    }

    pub fn try_receiver(&mut self, name: &str, source: impl Into<Source>) -> Result<Inbox, String> {
        let builder = Receiver::builder().name(name).source(source).auto_accept(false);
        wait(builder.attach(&mut self.session)).map(Inbox).map_err(|error| format!("{error:?}"))
    }

    #[track_caller]
    pub fn sender(&mut self, target: impl Into<Target>) -> Outbox {
        self.try_sender(target).unwrap()
    }

    #[track_caller]
    pub fn receiver(&mut self, source: impl Into<Source>) -> Inbox {
        self.try_receiver(&unguessable_name(""), source).unwrap()
    }

    /// Sends each text over a link of its own.
    #[track_caller]
    pub fn put(&mut self, target: impl Into<Target>, texts: &[&str]) {
        let mut outbox = self.sender(target);
        texts.iter().for_each(|text| assert_eq!(outbox.send(mail(text)), "accepted"));
        wait(outbox.0.close()).unwrap();
    }

    pub fn close(mut self) {
        wait(self.connection.close()).unwrap();
    }
}

pub struct Outbox(pub Sender);

impl Outbox {
    /// The name of the outcome, or else the error.
    pub fn send(&mut self, message: Mail) -> String {
        match wait(self.0.send(message)) {
            Ok(Outcome::Accepted(_)) => "accepted".into(),
            Ok(Outcome::Released(_)) => "released".into(),
            Ok(Outcome::Rejected(_)) => "rejected".into(),
            other => format!("{other:?}"),
        }
    }
}

pub struct Inbox(pub Receiver);

impl Inbox {
    /// It stays unsettled.
    #[track_caller]
    pub fn next(&mut self) -> Delivery<Body<Value>> {
        wait(self.0.recv()).unwrap()
    }

    #[track_caller]
    pub fn take(&mut self) -> Mail {
        let delivery = self.next();
        wait(self.0.accept(&delivery)).unwrap();
        delivery.into_message()
    }

    /// Accepts these texts, and sees no more.
    #[track_caller]
    pub fn expect(&mut self, texts: &[&str]) {
        texts.iter().for_each(|expected| assert_eq!(text(&self.take()), *expected));
        let extra = within(QUIET, self.0.recv::<Body<Value>>());
        assert_eq!(
            extra.map(|delivery| text(delivery.unwrap().message())),
            None,
            "after {texts:?}"
        );
    }

    /// Detaches without closing.
    pub fn leave(self) {
        wait(self.0.detach()).map_err(|(_, error)| error).unwrap();
    }

    pub fn close(self) {
        wait(self.0.close()).unwrap();
    }

    pub fn address(&self) -> String {
        self.0.source().as_ref().unwrap().address.clone().unwrap()
    }
}

pub fn data(parts: &[&str]) -> Body<Value> {
    Body::Data(
        parts.iter().map(|part| Data(part.as_bytes().to_vec().into())).collect::<Vec<_>>().into(),
    )
}

pub fn mail(text: &str) -> Mail {
    Message::builder().body(data(&[text])).build()
}

pub fn durable(text: &str) -> Mail {
    Mail { header: Some(Header { durable: true, ..Header::default() }), ..mail(text) }
}

pub fn with_properties(text: &str, properties: Properties) -> Mail {
    Mail { properties: Some(properties), ..mail(text) }
}

pub fn annotated(message: Mail, name: &str, value: impl Into<Value>) -> Mail {
    let mut annotations = message.message_annotations.clone().unwrap_or_default();
    annotations.0.insert(Symbol::from(name).into(), value.into());
    Mail { message_annotations: Some(annotations), ..message }
}

pub fn annotation(message: &Mail, name: &str) -> Option<Value> {
    let key = annotations::OwnedKey::from(Symbol::from(name));
    message.message_annotations.as_ref()?.0.get(&key).cloned()
}

pub fn text(message: &Mail) -> String {
    let Body::Data(parts) = &message.body else { panic!("no data in {message:?}") };
    parts.iter().map(|part| String::from_utf8_lossy(&part.0)).collect()
}

fn symbols(names: &[&str]) -> Option<Array<Symbol>> {
    Some(names.iter().map(|name| Symbol::from(*name)).collect::<Vec<_>>().into())
}

pub fn source(address: &str, capabilities: &[&str]) -> Source {
    Source {
        address: Some(address.into()),
        capabilities: symbols(capabilities),
        ..Source::default()
    }
}

pub fn target(address: &str, capabilities: &[&str]) -> Target {
    Target {
        address: Some(address.into()),
        capabilities: symbols(capabilities),
        ..Target::default()
    }
}

pub fn filtered(source: Source, descriptor: u64, value: Value) -> Source {
    let mut filters = FilterSet::new();
    filters.insert("any key".into(), super::raw::described(descriptor, value));
    Source { filter: Some(filters), ..source }
}

/// `condition` is spelled as the client library's own name for it.
#[track_caller]
pub fn assert_refused<T>(result: Result<T, impl Debug>, condition: &str) {
    let error = format!("{:?}", result.err().expect("a refusal"));
    assert!(error.contains(condition), "{condition} is not in {error}");
}
