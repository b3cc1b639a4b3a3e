//! Table cases, which run both on the model and on a real API server.

mod collector;
