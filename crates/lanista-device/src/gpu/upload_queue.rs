//! Takes work to a GPU in stages that overlap: while the caller gathers one step's inputs, the engine's copy worker
//! uploads those of the step before, and its normal worker encodes and submits the one before that.

use std::any::Any;
use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};

use lanista_engine::{Cause, Config, Device, Driver, Engine, Event, Lane, Outcome, Stream, Task, Var};
use lanista_graph::{Buffer, Tensor};
use wgpu::BufferUsages;

use super::Gpu;
use crate::error::RunError;

/// Each delivery under way has a staging buffer, so the caller gets no further ahead of the GPU than this.
const STAGING_BUFFERS: usize = 3;
/// Each queue has an engine of its own, with one device.
const DEVICE: Device = Device::Gpu(0);

pub struct UploadQueue {
    gpu: Gpu,
    engine: Engine,
    /// Buffers on the GPU where uploads wait until earlier kernels are done with their targets.
    staging: VecDeque<(Var, wgpu::Buffer)>,
    /// Written by every submission, which keeps them in order.
    submissions: Var,
}

/// Words to be written into `target`, from word `start` on.
pub struct Upload {
    pub target: wgpu::Buffer,
    pub start: usize,
    pub words: Words,
}

pub enum Words {
    Tensor(Tensor),
    /// One of these.
    Shared(Arc<Vec<Buffer>>, usize),
}

impl Words {
    fn bytes(&self) -> &[u8] {
        bytemuck::cast_slice(match self {
            Words::Tensor(tensor) => tensor.values(),
            Words::Shared(buffers, position) => &buffers[*position],
        })
    }
}

impl UploadQueue {
    pub fn new(gpu: Gpu) -> UploadQueue {
        let engine = Engine::new(Config { driver: Some(Arc::new(gpu.clone())), ..Config::default() });
        let staging = (0..STAGING_BUFFERS).map(|_| (engine.variable(), staging_buffer(&gpu, 0))).collect();
        UploadQueue { submissions: engine.variable(), gpu, engine, staging }
    }

    /// Queues the uploads, and after them the commands that `encode` records.
    pub fn deliver(
        &mut self,
        uploads: Vec<Upload>,
        encode: impl FnOnce(&mut wgpu::CommandEncoder) + Send + 'static,
    ) -> Result<(), RunError> {
        self.staging.rotate_left(1);
        let (var, buffer) = &mut self.staging[0];
        self.engine.wait_for(*var, None).map_err(|cause| self.gpu.error(cause))?;
        let mut parts = Vec::new();
        let mut copies = Vec::new();
        let mut filled = 0;
        for Upload { target, start, words } in uploads {
            let len = words.bytes().len() as u64;
            copies.push((filled, target, 4 * start as u64, len));
            parts.push((filled, words));
            filled += len;
        }
        if buffer.size() < filled {
            *buffer = staging_buffer(&self.gpu, filled as usize / 4);
        }

        let gpu = self.gpu.clone();
        let staged = buffer.clone();
        let task = Task::on(DEVICE).writes(*var);
        let uploading = self.engine.push(task.clone().lane(Lane::Copy).name("uploading"), move |_| {
            for (offset, words) in parts.iter() {
                gpu.queue.write_buffer(&staged, *offset, words.bytes());
            }
            Ok(gpu.check()?)
        });
        let gpu = self.gpu.clone();
        let staged = buffer.clone();
        let submitting = self.engine.push(task.writes(self.submissions).name("submitting"), move |context| {
            let mut encoder = gpu.device.create_command_encoder(&Default::default());
            for (offset, target, start, len) in copies {
                encoder.copy_buffer_to_buffer(&staged, offset, &target, start, len);
            }
            encode(&mut encoder);
            context.stream::<Newest>().ok_or("a worker without a stream")?.0 = Some(gpu.submit(encoder)?);
            Ok(())
        });
        uploading.and(submitting).map_err(|cause| self.gpu.error(cause))
    }

    /// Waits until the GPU has done all that was delivered.
    pub fn finish(&self) -> Result<(), RunError> {
        self.engine.wait_for(self.submissions, None).map_err(|cause| self.gpu.error(cause))
    }
}

fn staging_buffer(gpu: &Gpu, words: usize) -> wgpu::Buffer {
    gpu.buffer(words, BufferUsages::COPY_SRC)
}

/// A worker's stream, as its newest submission.
struct Newest(Option<wgpu::SubmissionIndex>);

struct Submission(Gpu, Mutex<Option<wgpu::SubmissionIndex>>);

impl Driver for Gpu {
    fn stream(&self, _: Device) -> Result<Option<Box<dyn Stream>>, Cause> {
        Ok(Some(Box::new(Newest(None))))
    }

    fn event(&self, _: Device) -> Arc<dyn Event> {
        Arc::new(Submission(self.clone(), Mutex::default()))
    }
}

impl Stream for Newest {
    fn record(&mut self, event: &dyn Event) -> Outcome {
        let Submission(_, index) = (event as &dyn Any).downcast_ref().ok_or("another driver's event")?;
        index.lock().unwrap_or_else(PoisonError::into_inner).clone_from(&self.0);
        Ok(())
    }

    /// `wgpu` has one queue, which runs writes and submissions in the order they were made.
    fn wait(&mut self, _: &dyn Event) -> Outcome {
        Ok(())
    }
}

impl Event for Submission {
    fn synchronize(&self) -> Outcome {
        let index = self.1.lock().unwrap_or_else(PoisonError::into_inner).clone();
        Ok(index.map_or(Ok(()), |index| self.0.wait(Some(index)))?)
    }
}
