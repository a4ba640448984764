//! Tests of the model proxy.

mod calls;
mod counting;
mod judging;
mod world;
