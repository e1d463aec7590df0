//! Against real programs, which `make interop` installs. Each runs on loopback for one test.

mod browser;
mod clients;
mod consul;
mod dnsmasq;
mod editors;
mod grpc;
mod gunicorn;
mod install;
mod internal_routes;
mod kubernetes;
mod nginx;
mod node_exporter;
mod oauth2_proxy;
mod openssl;
mod otlp;
mod pebble;
mod prometheus;
mod store;
mod tcp;
mod tutorial;
