#![no_main]

leveret_fuzz::link!(AMQP091_CONNECTION);
