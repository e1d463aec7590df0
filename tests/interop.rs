//! Against real programs, which `make interop` installs. Each runs on loopback for one test.

mod clients;
mod consul;
mod dnsmasq;
mod kubernetes;
mod prometheus;
