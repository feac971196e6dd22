//! The name and version that the broker gives of itself.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Product {
    #[default]
    Leveret,
    #[value(name = "rabbitmq")]
    RabbitMq,
}

impl Product {
    pub fn name(self) -> &'static str {
        match self {
            Self::Leveret => "Leveret",
            Self::RabbitMq => "RabbitMQ",
        }
    }

    pub fn version(self) -> &'static str {
        match self {
            Self::Leveret => env!("CARGO_PKG_VERSION"),
            // The release whose behaviour the broker follows.
            Self::RabbitMq => "4.2.5",
        }
    }
}
