//! Turns a traced [`Program`](lanista_graph::Program) into a plan, and runs it.
//!
//! Planning fuses chains of element-wise operations and gives each remaining value a buffer that later
//! values reuse. Once its buffers have grown to the largest batch, an [`Executor`] on the CPU allocates
//! nothing. With a [`Gpu`] in its [`Options`], it runs the same plan there.
//!
//! ```
//! use lanista_device::Executor;
//! use lanista_graph::{Graph, Weights};
//!
//! let graph = Graph::default();
//! let x = graph.input("x", [graph.extent("rows"), 2.into()]);
//! let program = graph.finish(&[(x * x).sum(1).sqrt()])?;
//!
//! let mut executor = Executor::new(&program);
//! executor.input(0).set(&[3.0, 4.0, 5.0, 12.0]);
//! executor.run(&Weights::default())?;
//! assert_eq!(executor.output(0), [5.0, 13.0]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![warn(missing_docs)]

mod cpu;
mod error;
mod executor;
mod feed;
mod gpu;
mod plan;

pub use cpu::Instructions;
pub use error::RunError;
pub use executor::{Executor, Options};
pub use feed::Replicas;
pub use gpu::{Adapter, Gpu, Vendor};
