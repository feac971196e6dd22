#![no_main]

leveret_fuzz::link!(AMQP10_CODEC);
