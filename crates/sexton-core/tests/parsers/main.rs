//! No bytes make a parser panic, and what is printed reads back the same.

mod protobuf;
mod replies;
mod values;
