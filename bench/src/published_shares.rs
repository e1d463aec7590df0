//! JD's published result, against which both the simulator and the live trial are compared.

/// `max_ratio`, and the percentage that JD measured for the loaded one of three machines.
pub const PUBLISHED_SHARES: [(f64, f64); 3] = [(1.5, 20.8), (2.0, 15.9), (2.5, 13.1)];
