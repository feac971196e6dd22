//! Bytes that wait to be written. They are always the buffer's tail, so a sender can keep a batch and send it again.

pub struct Outbox {
    bytes: Vec<u8>,
    written: usize,
}

impl Outbox {
    pub fn new(unwritten: Vec<u8>) -> Self {
        Self { bytes: unwritten, written: 0 }
    }

    /// An empty outbox that keeps `batch` for [`Self::resend`].
    pub fn keeping(batch: Vec<u8>) -> Self {
        Self { written: batch.len(), bytes: batch }
    }

    pub fn batch_bytes(&self) -> usize {
        self.bytes.len()
    }

    pub fn unwritten(&self) -> &[u8] {
        &self.bytes[self.written..]
    }

    pub fn advance(&mut self, written: usize) {
        self.written += written;
    }

    /// Makes the end of the batch wait again, and returns it to be patched. The outbox must be empty.
    #[inline]
    pub fn resend(&mut self, length: usize) -> &mut [u8] {
        assert!(self.unwritten().is_empty());
        self.written -= length;
        &mut self.bytes[self.written..]
    }

    /// Gives up what has been written, and so any batch. Returns the new bytes, to be patched.
    #[inline(always)]
    pub fn push(&mut self, bytes: &[u8]) -> &mut [u8] {
        if self.written > 0 {
            self.bytes.drain(..std::mem::take(&mut self.written));
        }
        let start = self.bytes.len();
        self.bytes.extend_from_slice(bytes);
        &mut self.bytes[start..]
    }
}
