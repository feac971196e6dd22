//! The descriptors that the broker knows. A peer may send either the number or the name.

macro_rules! descriptors {
    ($($constant:ident = $number:literal $name:literal,)*) => {
        $(pub const $constant: u64 = $number;)*

        pub fn by_name(name: &[u8]) -> u64 {
            match name {
                $($name => $constant,)*
                _ => UNKNOWN,
            }
        }
    };
}

pub const UNKNOWN: u64 = u64::MAX;

descriptors! {
    OPEN = 0x10 b"amqp:open:list",
    BEGIN = 0x11 b"amqp:begin:list",
    ATTACH = 0x12 b"amqp:attach:list",
    FLOW = 0x13 b"amqp:flow:list",
    TRANSFER = 0x14 b"amqp:transfer:list",
    DISPOSITION = 0x15 b"amqp:disposition:list",
    DETACH = 0x16 b"amqp:detach:list",
    END = 0x17 b"amqp:end:list",
    CLOSE = 0x18 b"amqp:close:list",
    ERROR = 0x1d b"amqp:error:list",
    RECEIVED = 0x23 b"amqp:received:list",
    ACCEPTED = 0x24 b"amqp:accepted:list",
    REJECTED = 0x25 b"amqp:rejected:list",
    RELEASED = 0x26 b"amqp:released:list",
    MODIFIED = 0x27 b"amqp:modified:list",
    SOURCE = 0x28 b"amqp:source:list",
    TARGET = 0x29 b"amqp:target:list",
    COORDINATOR = 0x30 b"amqp:coordinator:list",
    SASL_MECHANISMS = 0x40 b"amqp:sasl-mechanisms:list",
    SASL_INIT = 0x41 b"amqp:sasl-init:list",
    SASL_CHALLENGE = 0x42 b"amqp:sasl-challenge:list",
    SASL_RESPONSE = 0x43 b"amqp:sasl-response:list",
    SASL_OUTCOME = 0x44 b"amqp:sasl-outcome:list",
    HEADER = 0x70 b"amqp:header:list",
    DELIVERY_ANNOTATIONS = 0x71 b"amqp:delivery-annotations:map",
    MESSAGE_ANNOTATIONS = 0x72 b"amqp:message-annotations:map",
    PROPERTIES = 0x73 b"amqp:properties:list",
    APPLICATION_PROPERTIES = 0x74 b"amqp:application-properties:map",
    DATA = 0x75 b"amqp:data:binary",
    SEQUENCE = 0x76 b"amqp:amqp-sequence:list",
    VALUE = 0x77 b"amqp:amqp-value:*",
    FOOTER = 0x78 b"amqp:footer:map",
    NO_LOCAL_FILTER = 0x468c_0000_0003 b"apache.org:no-local-filter:list",
    SELECTOR_FILTER = 0x468c_0000_0004 b"apache.org:selector-filter:string",
}
