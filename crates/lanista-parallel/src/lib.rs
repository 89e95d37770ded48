//! Trains one model on several devices at once.
//!
//! [`DataParallel`] keeps a replica of the model on each device and runs your loop on all of them. Replicas
//! add up their gradients in a fixed order, weighted by their samples, so they stay bit-identical. [`Mpi`] gives
//! the same [`Collective`] between processes.
//!
//! ```
//! use lanista_device::{Executor, Options};
//! use lanista_graph::{Adam, Graph, Init, Tensor, Weights};
//! use lanista_parallel::{Collective, DataParallel, Device, LoaderOptions};
//!
//! // One weight, which should become the mean of the data.
//! let mut weights = Weights::default();
//! let mean = weights.scope(0).param("mean", &[1], Init::Constant(0.0));
//! let adam = Adam::new(&mut weights, "adam", &[mean.clone()]);
//! let graph = Graph::training();
//! let x = graph.input("x", [graph.extent("rows")]);
//! adam.minimize((x - graph.param(&mean)).square().mean_all(), graph.scalar(0.1));
//! let program = graph.finish(&[])?;
//!
//! let mut parallel = DataParallel::new(weights, &[Device::Cpu(0), Device::Cpu(1)]);
//! let batches = [&[1.0][..], &[2.0, 3.0, 6.0]].map(|x| vec![Tensor::new(&[x.len()], x)]);
//! let source = batches.into_iter().cycle().take(1000).map(Ok);
//! parallel.epoch(source, LoaderOptions::default(), |weights, loader, replica| {
//!     let mut executor = Executor::with_options(&program, Options { replicated: true, ..Options::default() });
//!     for batch in loader {
//!         let batch = batch?;
//!         executor.input(0).set(batch.tensors[0].values());
//!         replica.group.step(&mut executor, weights, batch.rows)?;
//!     }
//!     Ok(())
//! })?;
//! assert!((parallel.models()[0].get(&mean).values()[0] - 3.0).abs() < 1e-3);
//! assert_eq!(parallel.models()[0], parallel.models()[1]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![warn(missing_docs)]

mod collective;
mod data_parallel;
mod loader;
mod mpi;
mod threads;

pub use collective::{Collective, Error, Reduce};
pub use data_parallel::{Context, DataParallel, Replica};
pub use lanista_engine::{Cause, Device};
pub use loader::{Batch, Loader, LoaderOptions};
pub use mpi::{Communicator, JoinError, Mpi};
pub use threads::Member;
