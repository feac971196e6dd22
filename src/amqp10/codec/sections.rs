//! A message's sections. They stay encoded: these functions find them and read a few fields.

use super::descriptor::*;
use super::item::{Item, Malformed, Reader, Result};

/// The sections before the body. One that is absent is null.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sections<'a> {
    pub header: Item<'a>,
    pub annotations: Item<'a>,
    pub properties: Item<'a>,
    pub application_properties: Item<'a>,
    /// Where the bare message begins, which nobody on its way may change.
    pub bare_offset: usize,
    pub body_offset: usize,
}

impl<'a> Sections<'a> {
    /// Reads up to the body, or to the end if `message` has been cut off there.
    #[inline(always)]
    pub fn parse(message: &'a [u8]) -> Result<Self> {
        let (mut sections, mut reader, mut last) = (Self::default(), Reader(message), 0);
        while !reader.0.is_empty() {
            let (descriptor, item) = reader.described()?;
            match descriptor {
                DATA..=FOOTER => break,
                _ if descriptor <= last => return Err(Malformed::Descriptor),
                HEADER => sections.header = item,
                DELIVERY_ANNOTATIONS => {}
                MESSAGE_ANNOTATIONS => sections.annotations = item,
                PROPERTIES => sections.properties = item,
                APPLICATION_PROPERTIES => sections.application_properties = item,
                _ => return Err(Malformed::Descriptor),
            }
            (last, sections.body_offset) = (descriptor, message.len() - reader.0.len());
            if descriptor < PROPERTIES {
                sections.bare_offset = sections.body_offset;
            }
        }
        Ok(sections)
    }

    /// For the part of a stored message before its body, which was checked when it came.
    #[inline]
    pub fn stored(lead: &'a [u8]) -> Self {
        Self::parse(lead).unwrap_or_default()
    }

    /// Checks the sections that the broker may have to read. The header is checked as it is read.
    #[inline(always)]
    pub fn check(&self) -> Result<()> {
        let check_map = |map: Item| if map.is_null() { Ok(()) } else { map.map().and(map.check()) };
        check_map(self.annotations)?;
        check_map(self.application_properties)?;
        if !self.properties.is_null() {
            self.properties.list().and(self.properties.check())?;
        }
        Ok(())
    }
}

/// Checks that `body` is data sections, sequences or one value, and then at most a footer.
#[inline(always)]
pub fn check_body(body: &[u8]) -> Result<()> {
    let (mut reader, mut last) = (Reader(body), None);
    while !reader.0.is_empty() {
        let (descriptor, item) = reader.described()?;
        match (last.replace(descriptor), descriptor) {
            (None | Some(DATA), DATA) => drop(item.binary().ok_or(Malformed::Type(item.code))?),
            (None | Some(SEQUENCE), SEQUENCE) => drop(item.list()?),
            (None, VALUE) => {}
            (None | Some(DATA..=VALUE), FOOTER) => drop(item.map()?),
            _ => return Err(Malformed::Descriptor),
        }
    }
    Ok(())
}

/// The sections of a body that was checked, without its footer, and where each ends.
pub fn body_sections(body: &[u8]) -> impl Iterator<Item = (u64, Item<'_>, usize)> {
    let mut reader = Reader(body);
    std::iter::from_fn(move || {
        let (descriptor, item) = reader.described().ok().filter(|section| section.0 != FOOTER)?;
        Some((descriptor, item, body.len() - reader.0.len()))
    })
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Header {
    pub durable: bool,
    pub priority: Option<u8>,
    pub ttl_ms: Option<u32>,
}

impl Header {
    #[inline(always)]
    pub fn parse(section: Item) -> Result<Self> {
        if section.is_null() {
            return Ok(Self::default());
        }
        let mut fields = section.list()?;
        Ok(Self { durable: fields.flag()?, priority: fields.ubyte()?, ttl_ms: fields.uint()? })
    }
}

/// The fields of the properties section that the broker reads, by their place in it.
#[derive(Clone, Copy, Debug)]
pub enum Field {
    MessageId = 0,
    UserId = 1,
    To = 2,
    Subject = 3,
    ReplyTo = 4,
    CorrelationId = 5,
    ContentType = 6,
    ContentEncoding = 7,
    CreationTime = 9,
    GroupId = 10,
}

impl<'a> Sections<'a> {
    /// Null if the message does not have it.
    #[inline(always)]
    pub fn property(&self, field: Field) -> Item<'a> {
        let Ok(mut fields) = self.properties.list() else { return Item::default() };
        match fields.pass(field as usize) {
            Ok(fields) => fields.item().unwrap_or_default(),
            Err(_) => Item::default(),
        }
    }
}
