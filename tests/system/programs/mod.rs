//! Real servers on loopback, each in a temporary directory, and counted load for them.

pub mod load;
mod mariadb;
mod nginx;

pub use mariadb::MariaDb;
pub use nginx::Nginx;
