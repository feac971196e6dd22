//! Checks what the broker sends against what the channel has asked.

use std::mem;

use amq_protocol::protocol::{AMQPClass, basic, channel};

use super::{Channel, Consumer, Held, Step, is};
use crate::encode::Method;
use crate::model::{Copy, HANGING, Model};

impl Channel {
    pub fn handle(&mut self, method: AMQPClass, body: &[u8], model: &mut Model) {
        use basic::AMQPMethod::{Ack, Cancel, Deliver};
        match method {
            AMQPClass::Basic(Ack(basic::Ack { delivery_tag: tag, multiple })) => {
                assert!(self.unconfirmed.contains_key(&tag), "a second confirm of {tag}");
                let tags = if multiple { 0 } else { tag }..=tag;
                let confirmed = self.unconfirmed.extract_if(tags, |_, _| true);
                confirmed.for_each(|(_, publish)| model.conclude(publish, true));
            }
            AMQPClass::Basic(Deliver(it)) => {
                let tag = it.consumer_tag.to_string();
                let consumer = self.consumers.get(&tag).expect("a delivery to no consumer").clone();
                let copy = model.identify(consumer.queue, it.routing_key.as_str().as_bytes(), body);
                self.receive(it.delivery_tag, it.redelivered, copy, (tag, consumer), model);
            }
            AMQPClass::Basic(Cancel(cancel)) => {
                let Consumer { queue, look, .. } = self.consumers[cancel.consumer_tag.as_str()];
                assert!(!model.has_existed_since(queue, look), "{cancel:?} had no cause");
                self.forget_consumer(cancel.consumer_tag.as_str(), model);
            }
            AMQPClass::Channel(channel::AMQPMethod::Close(close)) => self.fail(&close, model),
            reply => self.answered(reply, body, model),
        }
    }

    fn answered(&mut self, reply: AMQPClass, body: &[u8], model: &mut Model) {
        let (step, is_awaited) = loop {
            let mut step = self.steps.pop_front().unwrap_or_else(|| panic!("unasked: {reply:?}"));
            step.effects.drain(..).for_each(|effect| model.conclude(effect, true));
            if let Some(is_awaited) = step.reply {
                break (step, is_awaited);
            }
        };
        let is_empty = step.consumer.is_some() && basic::GetEmpty::find(&reply).is_some();
        assert!(is_awaited(&reply) || is_empty, "{reply:?} came for {step:?}");
        match (reply, step.consumer) {
            (AMQPClass::Basic(basic::AMQPMethod::ConsumeOk(_)), Some((tag, consumer))) => {
                self.consumers.insert(tag, consumer);
            }
            (AMQPClass::Basic(basic::AMQPMethod::CancelOk(_)), Some((tag, _))) => {
                self.forget_consumer(&tag, model);
            }
            (AMQPClass::Basic(basic::AMQPMethod::GetOk(it)), Some(getter)) => {
                let copy = model.identify(getter.1.queue, it.routing_key.as_str().as_bytes(), body);
                self.receive(it.delivery_tag, it.redelivered, copy, getter, model);
            }
            (AMQPClass::Channel(channel::AMQPMethod::CloseOk(_)), _) => {
                self.check_answered();
                self.end(true, model);
            }
            _ => {}
        }
    }

    fn fail(&mut self, close: &channel::Close, model: &mut Model) {
        let unanswered = self.steps.iter().take_while(|step| step.reply.is_none()).count();
        let mut suspects = self.steps.iter().take(unanswered + 1).filter_map(|step| step.queue);
        let has_cause = matches!(close.reply_code, 404 | 405)
            && suspects.any(|(queue, look)| !model.has_existed_since(queue, look));
        assert!(has_cause || model.is_stopping, "{close:?} had no cause in {self:?}");
        self.check_confirmed_before_failure();
        self.end(false, model);
        self.tell(channel::CloseOk {});
        if mem::replace(&mut self.is_closing, true) {
            // The two closes have crossed, and ours is answered too.
            self.is_closed = false;
            self.steps.push_back(Step { reply: Some(is::<channel::CloseOk>), ..Step::default() });
        }
    }

    /// Publishes from after the failed request are passed over, and they are the last ones.
    fn check_confirmed_before_failure(&self) {
        let (first, count) = (self.unconfirmed.keys().next(), self.unconfirmed.len() as u64);
        assert!(first.is_none_or(|first| Some(first + count - 1) == self.published), "{HANGING}");
    }

    fn receive(
        &mut self,
        tag: u64,
        is_flagged: bool,
        copy: Copy,
        (name, consumer): (String, Consumer),
        model: &mut Model,
    ) {
        self.last_tag += 1;
        assert_eq!(tag, self.last_tag);
        model.deliver(consumer.party, copy, is_flagged);
        if consumer.no_ack {
            let take = model.take(copy);
            return model.conclude(take, true);
        }
        let by_consumers = || self.unacked.values().filter(|held| !held.consumer.is_empty());
        let own = by_consumers().filter(|held| held.consumer == name).count();
        for (count, limit) in
            [(own, consumer.prefetch), (by_consumers().count(), self.shared_prefetch)]
        {
            assert!(
                name.is_empty() || limit == 0 || count < limit.into(),
                "past {limit}: {self:?}"
            );
        }
        self.unacked.insert(tag, Held { copy, consumer: name });
    }

    fn forget_consumer(&mut self, tag: &str, model: &mut Model) {
        self.consumers.remove(tag);
        self.leaks.remove(tag).into_iter().for_each(|leak| model.conclude(leak, true));
    }
}
