//! An answer that lists messages. Each becomes text at once, since a tree of its headers can be
//! many times its size.

use axum::http::header;
use axum::response::{IntoResponse, Response};
use leveret_shards::message::Message;
use serde_json::Value;

use super::form::Form;
use crate::http::Api;
use crate::http::buffer::{Buffer, work_on};
use crate::http::error::Result;

pub struct Answer {
    text: Buffer,
    form: Form,
    /// It takes no further message once it is this large.
    full_bytes: usize,
    pub count: usize,
}

impl Answer {
    /// `opening` is the JSON up to the list's first item.
    pub fn new(opening: &str, form: Form, api: &Api) -> Result<Self> {
        let mut text = Buffer::default();
        text.put(opening.as_bytes())?;
        Ok(Self { text, form, full_bytes: api.settings.memory.http_message_bytes(), count: 0 })
    }

    pub fn is_full(&self) -> bool {
        self.text.as_ref().len() >= self.full_bytes
    }

    /// Adds a message, with `more` fields.
    pub async fn add<const N: usize>(
        mut self,
        message: Message,
        redelivered: bool,
        more: [(&'static str, Value); N],
    ) -> Result<Self> {
        work_on(message.envelope().properties.len() + message.body().len(), move || {
            let mut item = self.form.show(message, redelivered);
            more.into_iter().for_each(|(name, value)| item[name] = value);
            self.text.put(if self.count == 0 { b"" } else { b"," })?;
            self.text.put_json(&item)?;
            Ok(Self { count: self.count + 1, ..self })
        })
        .await
    }

    /// `ending` is the JSON after the list's last item.
    pub fn finish(mut self, ending: &str) -> Result<Response> {
        self.text.put(ending.as_bytes())?;
        Ok(([(header::CONTENT_TYPE, "application/json")], self.text.freeze()).into_response())
    }
}
