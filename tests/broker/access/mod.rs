//! Users, passwords and permissions.

mod browsers;
mod first_user;
mod limits;
mod logins;
mod publishing;
mod revoking;
mod site;
mod table;
mod users;
