//! The `wgpu` back end. An executor's weights, inputs and slots lie in one buffer on the device, and its steps
//! queue up there until their results are asked for.

mod adapter;
mod kernel;
mod lower;

use std::collections::{HashMap, VecDeque};
use std::ops::Range;

use lanista_graph::{Buffer, Dim, Weights};
use wgpu::BufferUsages;

pub use self::adapter::{Adapter, Gpu};
use self::kernel::{Argument, GRID_WIDTH, LANES, Region};
use self::lower::Lowered;
use crate::executor::{Access, Feed, Replicas, RunError};
use crate::plan::{Operand, Place, Plan};

/// Regions and windows start at multiples of this many words, which every device accepts.
const ALIGNMENT: usize = 64;
/// Each queued step holds a copy of its inputs, so the CPU gets no further ahead than this.
const MAX_QUEUED: usize = 4;

pub struct Runner {
    gpu: Gpu,
    lowered: Lowered,
    pipelines: Vec<wgpu::ComputePipeline>,
    /// Where each region starts. Those before `resident_end` never move.
    starts: HashMap<Region, usize>,
    resident_end: usize,
    memory: Option<(wgpu::Buffer, wgpu::BindGroup)>,
    /// Each kernel's arguments take `window` words.
    arguments: wgpu::Buffer,
    window: usize,
    /// Whether the device holds newer weights than the caller.
    is_ahead: bool,
    queued: VecDeque<wgpu::SubmissionIndex>,
    pub outputs: Vec<Vec<f32>>,
}

impl Runner {
    pub fn new(plan: &Plan, gpu: Gpu) -> Runner {
        let (lowered, mut starts) = (Lowered::new(plan), HashMap::new());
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
            queued: VecDeque::new(),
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
        let upload = |region, values: &[f32]| self.upload(&memory, region, values);
        if !was_ahead {
            upload(Region::Fault, &[0.0]);
            upload(Region::Totals, &vec![0.0; plan.outputs.len()]);
            plan.params
                .iter()
                .enumerate()
                .for_each(|(at, param)| upload(Region::Place(Place::Param(at)), weights.get(param).values()));
            plan.constants
                .iter()
                .enumerate()
                .for_each(|(at, tensor)| upload(Region::Place(Place::Constant(at)), tensor.values()));
        }
        feed.inputs.iter().enumerate().for_each(|(at, input)| upload(Region::Place(Place::Input(at)), input));
        for noise in &self.lowered.noises {
            let mut draws = vec![0.0; noise.shape.count().resolve(&feed.extents)];
            let width = Dim::product(noise.shape.get(1..).unwrap_or_default()).resolve(&feed.extents);
            feed.draw(noise.distribution, noise.stream, width, &mut draws);
            upload(Region::Noise(noise.stream), &draws);
        }
        let (groups, mut done) = (self.upload_arguments(&feed.extents), 0);
        for (position, pairs) in &self.lowered.exchanges {
            self.dispatch(std::mem::replace(&mut done, *position)..*position, &groups, &bindings)?;
            let parts: Vec<_> = pairs.iter().map(|(source, _)| self.range(source, feed)).collect();
            let mut buffers = split(&self.gpu.read(&memory, &parts)?, &parts);
            replicas
                .as_mut()
                .map_or(Ok(()), |all| all.all_reduce(&mut buffers))
                .map_err(RunError::Replicas)?;
            pairs
                .iter()
                .zip(&buffers)
                .for_each(|((_, result), values)| upload(Region::Place(*result), values));
        }
        self.queued.push_back(self.dispatch(done..groups.len(), &groups, &bindings)?);
        if self.queued.len() > MAX_QUEUED {
            self.gpu.wait(self.queued.pop_front())?;
        }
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
        let (true, Some((memory, _))) = (std::mem::take(&mut self.is_ahead), &self.memory) else {
            return Ok(());
        };
        let first = |region, len| self.starts[&region]..self.starts[&region] + len;
        let assigned = || plan.params.iter().enumerate().filter(|(_, param)| plan.assigned.contains(param));
        let mut parts = vec![first(Region::Fault, 3), first(Region::Totals, totals.len())];
        parts.extend(plan.outputs.iter().map(|output| self.range(output, feed)));
        parts.extend(
            assigned()
                .map(|(at, param)| first(Region::Place(Place::Param(at)), param.shape().iter().product())),
        );
        let found = split(&self.gpu.read(memory, &parts)?, &parts);
        self.queued.clear();
        if found[0][0] != 0.0 {
            return Err(RunError::Index { index: found[0][1], rows: found[0][2] as usize });
        }
        totals.iter_mut().zip(found[1].iter()).for_each(|(total, &sum)| *total += f64::from(sum));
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
        let (end, gpu) = (lay_out(sizes.into_iter(), self.resident_end, &mut self.starts), &self.gpu);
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
            let mut encoder = gpu.device.create_command_encoder(&Default::default());
            encoder.copy_buffer_to_buffer(old, 0, &memory, 0, 4 * self.resident_end as u64);
            gpu.submit(encoder)?;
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

    fn upload(&self, memory: &wgpu::Buffer, region: Region, values: &[f32]) {
        self.gpu.queue.write_buffer(memory, 4 * self.starts[&region] as u64, bytemuck::cast_slice(values));
    }

    /// Returns how many workgroups each kernel needs.
    fn upload_arguments(&self, extents: &[usize]) -> Vec<usize> {
        let (mut words, mut groups) = (vec![0_u32; self.window * self.pipelines.len()], Vec::new());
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
        self.gpu.queue.write_buffer(&self.arguments, 0, bytemuck::cast_slice(&words));
        groups
    }

    fn dispatch(
        &self,
        kernels: Range<usize>,
        groups: &[usize],
        bindings: &wgpu::BindGroup,
    ) -> Result<wgpu::SubmissionIndex, RunError> {
        let mut encoder = self.gpu.device.create_command_encoder(&Default::default());
        let mut pass = encoder.begin_compute_pass(&Default::default());
        for at in kernels.filter(|&at| groups[at] > 0) {
            pass.set_pipeline(&self.pipelines[at]);
            pass.set_bind_group(0, bindings, &[(4 * at * self.window) as u32]);
            pass.dispatch_workgroups(
                groups[at].min(GRID_WIDTH) as u32,
                groups[at].div_ceil(GRID_WIDTH) as u32,
                1,
            );
        }
        drop(pass);
        self.gpu.submit(encoder)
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
