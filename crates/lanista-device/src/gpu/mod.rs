//! The `wgpu` back end. An executor's weights, inputs and slots lie in one buffer on the device, and its steps
//! queue up there until their results are asked for.

mod adapter;
mod kernel;
mod lower;
mod upload_queue;
mod visibility;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use lanista_graph::{Buffer, Dim, Tensor, Weights};
use wgpu::BufferUsages;

pub use self::adapter::{Adapter, Gpu, Vendor};
use self::kernel::{Argument, GRID_WIDTH, LANES, Region};
use self::lower::Lowered;
use self::upload_queue::{Upload, UploadQueue, Words};
use crate::error::RunError;
use crate::feed::{Access, Feed, Replicas};
use crate::plan::{Operand, Place, Plan};

/// Regions and windows start at multiples of this many words, which every device accepts.
const ALIGNMENT: usize = 64;

pub struct Runner {
    gpu: Gpu,
    lowered: Lowered,
    pipelines: Arc<[wgpu::ComputePipeline]>,
    /// Where each region starts. Those before `resident_end` never move.
    starts: HashMap<Region, usize>,
    resident_end: usize,
    memory: Option<(wgpu::Buffer, wgpu::BindGroup)>,
    /// Each kernel's arguments take `window` words.
    arguments: wgpu::Buffer,
    window: usize,
    /// Whether the device holds newer weights than the caller.
    is_ahead: bool,
    upload_queue: UploadQueue,
    pub outputs: Vec<Vec<f32>>,
}

impl Runner {
    pub fn new(plan: &Plan, gpu: Gpu) -> Runner {
        let lowered = Lowered::new(plan);
        let mut starts = HashMap::new();
        let params = plan
            .params
            .iter()
            .enumerate()
            .map(|(at, param)| (Place::Param(at), param.shape().iter().product()));
        let constants = plan
            .constants
            .iter()
            .enumerate()
            .map(|(at, tensor)| (Place::Constant(at), tensor.values().len()));
        let resident = params.chain(constants).map(|(place, len)| (Region::Place(place), len));
        let resident_end = lay_out(
            [(Region::Fault, 3), (Region::Totals, plan.outputs.len())].into_iter().chain(resident),
            0,
            &mut starts,
        );
        let window = lowered
            .kernels
            .iter()
            .fold(1, |most, kernel| most.max(1 + kernel.arguments.len()))
            .next_multiple_of(ALIGNMENT);
        Runner {
            pipelines: lowered.kernels.iter().map(|kernel| gpu.pipeline(kernel.source())).collect(),
            arguments: gpu.buffer(window * lowered.kernels.len(), BufferUsages::STORAGE),
            outputs: vec![Vec::new(); plan.outputs.len()],
            memory: None,
            is_ahead: false,
            upload_queue: UploadQueue::new(gpu.clone()),
            gpu,
            lowered,
            starts,
            resident_end,
            window,
        }
    }

    /// Queues a step. Only the first since [`Runner::collect`] reads `weights`.
    pub fn submit(
        &mut self,
        plan: &Plan,
        feed: &Feed,
        weights: &Weights,
        mut replicas: Option<&mut dyn Replicas>,
    ) -> Result<(), RunError> {
        // After a failure, the next step starts from the caller's weights again.
        let was_ahead = std::mem::take(&mut self.is_ahead);
        let (memory, bindings) = self.make_room(&feed.extents)?;
        let whole = |region, tensor: Tensor| (region, Words::Tensor(tensor));
        let mut parts = Vec::new();
        if !was_ahead {
            parts.push(whole(Region::Fault, Tensor::zeros(&[1])));
            parts.push(whole(Region::Totals, Tensor::zeros(&[plan.outputs.len()])));
            let params = (0..).map(Place::Param).zip(plan.params.iter().map(|param| weights.get(param)));
            let resident = params.chain((0..).map(Place::Constant).zip(&plan.constants));
            parts.extend(resident.map(|(place, tensor)| whole(Region::Place(place), tensor.clone())));
        }
        let input = |at| (Region::Place(Place::Input(at)), Words::Shared(feed.inputs.clone(), at));
        parts.extend((0..plan.inputs.len()).map(input));
        for noise in &self.lowered.noises {
            let mut draws = Tensor::zeros(&[noise.shape.count().resolve(&feed.extents)]);
            let width = Dim::product(noise.shape.get(1..).unwrap_or_default()).resolve(&feed.extents);
            feed.draw(noise.distribution, noise.stream, width, draws.values_mut());
            parts.push(whole(Region::Noise(noise.stream), draws));
        }
        let upload = |(region, words)| Upload { target: memory.clone(), start: self.starts[&region], words };
        let (arguments, groups) = self.arguments(&feed.extents);
        let mut done = 0;
        let mut uploads: Vec<Upload> = parts.into_iter().map(upload).chain([arguments]).collect();
        for (position, pairs) in &self.lowered.exchanges {
            let kernels = std::mem::replace(&mut done, *position)..*position;
            self.upload_queue.deliver(uploads, self.dispatch(kernels, &groups, &bindings))?;
            let parts: Vec<_> = pairs.iter().map(|(source, _)| self.range(source, feed)).collect();
            let mut buffers = self.read(&memory, &parts)?;
            if let Some(replicas) = &mut replicas {
                replicas.all_reduce(&mut buffers).map_err(RunError::Replicas)?;
            }
            let buffers = Arc::new(buffers);
            let combined = |(at, (_, result)): (usize, &(_, Place))| {
                upload((Region::Place(*result), Words::Shared(buffers.clone(), at)))
            };
            uploads = pairs.iter().enumerate().map(combined).collect();
        }
        self.upload_queue.deliver(uploads, self.dispatch(done..groups.len(), &groups, &bindings))?;
        self.is_ahead = true;
        Ok(())
    }

    /// Waits for the queued steps. Takes their weights, the last one's outputs, and the outputs' totals.
    pub fn collect(
        &mut self,
        plan: &Plan,
        feed: &Feed,
        access: Access<'_>,
        totals: &mut [f64],
    ) -> Result<(), RunError> {
        if !std::mem::take(&mut self.is_ahead) {
            return Ok(());
        }
        let Some((memory, _)) = &self.memory else { return Ok(()) };
        let first = |region, len| self.starts[&region]..self.starts[&region] + len;
        let assigned = || plan.params.iter().enumerate().filter(|(_, param)| plan.assigned.contains(param));
        let mut parts = vec![first(Region::Fault, 3), first(Region::Totals, totals.len())];
        parts.extend(plan.outputs.iter().map(|output| self.range(output, feed)));
        parts.extend(
            assigned()
                .map(|(at, param)| first(Region::Place(Place::Param(at)), param.shape().iter().product())),
        );
        let found = self.read(memory, &parts)?;
        if found[0][0] != 0.0 {
            return Err(RunError::Index { index: found[0][1], rows: found[0][2] as usize });
        }
        for (total, &sum) in totals.iter_mut().zip(found[1].iter()) {
            *total += f64::from(sum);
        }
        let (outputs, params) = found[2..].split_at(plan.outputs.len());
        self.outputs = outputs.iter().map(|output| output.to_vec()).collect();
        if let Access::Write(weights) = access {
            assigned()
                .zip(params)
                .for_each(|((_, param), values)| weights.get_mut(param).values_mut().copy_from_slice(values));
        }
        Ok(())
    }

    /// Lays the regions out for these extents, and grows the memory if they need more.
    fn make_room(&mut self, extents: &[usize]) -> Result<(wgpu::Buffer, wgpu::BindGroup), RunError> {
        let mut sizes: HashMap<Region, usize> = HashMap::new();
        for (region, count) in &self.lowered.needs {
            let size = sizes.entry(*region).or_default();
            *size = count.resolve(extents).max(*size);
        }
        let end = lay_out(sizes.into_iter(), self.resident_end, &mut self.starts);
        let gpu = &self.gpu;
        if let Some(memory) = self.memory.as_ref().filter(|(memory, _)| memory.size() >= 4 * end as u64) {
            return Ok(memory.clone());
        }
        let limits = gpu.device.limits();
        // Kernels use signed positions.
        let most = (limits.max_buffer_size.min(limits.max_storage_buffer_binding_size) / 4)
            .min(i32::MAX as u64) as usize;
        if end > most {
            return Err(gpu.error(format!(
                "a step needs {} MiB of it, and can have {}; lower batch_size",
                end >> 18,
                most >> 18
            )));
        }
        let memory = gpu.buffer(most.min(end + end / 8), BufferUsages::STORAGE | BufferUsages::COPY_SRC);
        if let Some((old, _)) = &self.memory {
            let old = old.clone();
            let new = memory.clone();
            let len = 4 * self.resident_end as u64;
            self.upload_queue
                .deliver(vec![], move |encoder| encoder.copy_buffer_to_buffer(&old, 0, &new, 0, len))?;
        }
        let window = wgpu::BufferBinding {
            buffer: &self.arguments,
            offset: 0,
            size: wgpu::BufferSize::new(4 * self.window as u64),
        };
        let entries = [(0, memory.as_entire_binding()), (1, wgpu::BindingResource::Buffer(window))]
            .map(|(binding, resource)| wgpu::BindGroupEntry { binding, resource });
        let bindings = gpu.device.create_bind_group(&wgpu::BindGroupDescriptor {
            label: None,
            layout: &gpu.bindings,
            entries: &entries,
        });
        gpu.check()?;
        Ok(self.memory.insert((memory, bindings)).clone())
    }

    fn range(&self, operand: &Operand, feed: &Feed) -> Range<usize> {
        let start = self.starts[&Region::Place(operand.place)];
        start..start + operand.shape.count().resolve(&feed.extents)
    }

    /// The parts of `memory`, once everything queued has run.
    fn read(&self, memory: &wgpu::Buffer, parts: &[Range<usize>]) -> Result<Vec<Buffer>, RunError> {
        self.upload_queue.finish()?;
        Ok(split(&self.gpu.read(memory, parts)?, parts))
    }

    /// All kernels' arguments, and how many workgroups each kernel needs.
    fn arguments(&self, extents: &[usize]) -> (Upload, Vec<usize>) {
        let mut all = Tensor::zeros(&[self.window * self.pipelines.len()]);
        let mut groups = Vec::new();
        let words: &mut [u32] = bytemuck::cast_slice_mut(all.values_mut());
        for (kernel, words) in self.lowered.kernels.iter().zip(words.chunks_mut(self.window)) {
            let count = (kernel.count)(extents);
            groups.push(if kernel.grouped { count } else { count.div_ceil(LANES) });
            words[0] = count as u32;
            for (word, argument) in words[1..].iter_mut().zip(&kernel.arguments) {
                *word = match argument {
                    Argument::Start(region) => self.starts[region] as u32,
                    Argument::Count(count) => count.resolve(extents) as u32,
                    Argument::Number(number) => number.to_bits(),
                };
            }
        }
        (Upload { target: self.arguments.clone(), start: 0, words: Words::Tensor(all) }, groups)
    }

    fn dispatch(
        &self,
        kernels: Range<usize>,
        groups: &[usize],
        bindings: &wgpu::BindGroup,
    ) -> impl FnOnce(&mut wgpu::CommandEncoder) + use<> {
        let pipelines = self.pipelines.clone();
        let window = self.window;
        let groups = groups.to_vec();
        let bindings = bindings.clone();
        move |encoder| {
            let mut pass = encoder.begin_compute_pass(&Default::default());
            for at in kernels.filter(|&at| groups[at] > 0) {
                let across = groups[at].min(GRID_WIDTH);
                let down = groups[at].div_ceil(GRID_WIDTH);
                pass.set_pipeline(&pipelines[at]);
                pass.set_bind_group(0, &bindings, &[(4 * at * window) as u32]);
                pass.dispatch_workgroups(across as u32, down as u32, 1);
            }
        }
    }
}

/// Places regions one after another from `start`, and returns their end.
fn lay_out(
    sizes: impl Iterator<Item = (Region, usize)>,
    start: usize,
    starts: &mut HashMap<Region, usize>,
) -> usize {
    sizes.fold(start, |start, (region, size)| {
        starts.insert(region, start);
        start + size.next_multiple_of(ALIGNMENT)
    })
}

fn split(mut values: &[f32], parts: &[Range<usize>]) -> Vec<Buffer> {
    let take = |part: &Range<usize>| {
        let mut buffer = Buffer::default();
        buffer.set(values.split_off(..part.len()).unwrap_or_default());
        buffer
    };
    parts.iter().map(take).collect()
}
