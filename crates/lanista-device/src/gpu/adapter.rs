//! Finding and opening GPUs, and what the executors on one have in common.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use lanista_engine::panic_message;
use pollster::block_on;
use wgpu::{BufferUsages, DeviceType};

use super::visibility::{Card, Selection};
use crate::error::RunError;

/// A GPU that could be opened.
#[derive(Clone, Debug)]
pub struct Adapter(wgpu::Adapter);

/// Who made a GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vendor {
    /// What PyTorch calls `cuda`.
    Nvidia,
    /// What PyTorch calls `xpu`.
    Intel,
    /// Any other, or software.
    Other,
}

/// An open GPU. Its clones share the device and its compiled kernels.
#[derive(Clone, Debug)]
pub struct Gpu {
    pub(super) device: wgpu::Device,
    pub(super) queue: wgpu::Queue,
    pub(super) bindings: wgpu::BindGroupLayout,
    name: String,
    pipelines: Arc<Mutex<HashMap<String, wgpu::ComputePipeline>>>,
    /// The first thing that went wrong. `wgpu` reports through callbacks.
    failure: Arc<OnceLock<String>>,
}

impl Adapter {
    /// Each GPU once, graphics cards first and software last.
    ///
    /// `CUDA_VISIBLE_DEVICES` chooses and orders NVIDIA's cards. Unless it starts with an index, it hides every GPU.
    pub fn all() -> Vec<Adapter> {
        let variable = |name| std::env::var_os(name).map(|value| value.to_string_lossy().into_owned());
        let Some(visible) = variable("CUDA_VISIBLE_DEVICES") else { return Adapter::installed() };
        let Some(selection) = Selection::parse(&visible, variable("CUDA_DEVICE_ORDER").as_deref()) else {
            return Vec::new();
        };
        let installed = Adapter::installed();
        let cards: Vec<Card> = installed.iter().map(Adapter::card).collect();
        selection.apply(&cards).into_iter().map(|at| installed[at].clone()).collect()
    }

    fn installed() -> Vec<Adapter> {
        let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle_from_env());
        let mut all = block_on(instance.enumerate_adapters(wgpu::Backends::PRIMARY));
        let order =
            [DeviceType::DiscreteGpu, DeviceType::IntegratedGpu, DeviceType::VirtualGpu, DeviceType::Other];
        all.sort_by_key(|adapter| {
            order.iter().position(|kind| *kind == adapter.get_info().device_type).unwrap_or(order.len())
        });
        // Windows offers a card through both Vulkan and Direct3D.
        let backend = all.first().map(|adapter| adapter.get_info().backend);
        all.into_iter().filter(|adapter| Some(adapter.get_info().backend) == backend).map(Adapter).collect()
    }

    /// False on a Linux machine with none of the device files that graphics drivers open, where [`Adapter::all`]
    /// would load tens of megabytes of drivers to find only software.
    pub fn may_be_hardware() -> bool {
        let files = ["/dev/dri", "/dev/nvidiactl", "/dev/dxg"];
        !cfg!(target_os = "linux") || files.iter().any(|file| std::path::Path::new(file).exists())
    }

    fn card(&self) -> Card {
        let info = self.0.get_info();
        Card { is_nvidia: self.vendor() == Vendor::Nvidia, model: info.device, bus: info.device_pci_bus_id }
    }

    /// Who made it, by its PCI vendor ID.
    pub fn vendor(&self) -> Vendor {
        match self.0.get_info().vendor {
            0x10de => Vendor::Nvidia,
            0x8086 => Vendor::Intel,
            _ => Vendor::Other,
        }
    }

    /// Whether it is emulated on the CPU.
    pub fn is_software(&self) -> bool {
        self.0.get_info().device_type == DeviceType::Cpu
    }

    /// Whether it is a graphics card with memory of its own.
    pub fn is_discrete(&self) -> bool {
        self.0.get_info().device_type == DeviceType::DiscreteGpu
    }

    /// Opens the device, with the highest limits that it supports.
    pub fn open(&self) -> Result<Gpu, RunError> {
        let name = self.to_string();
        let failure = Arc::<OnceLock<String>>::default();
        let request = wgpu::DeviceDescriptor { required_limits: self.0.limits(), ..Default::default() };
        let (device, queue) = block_on(self.0.request_device(&request))
            .map_err(|cause| RunError::Gpu { name: name.clone(), cause: cause.to_string() })?;
        let on_error = failure.clone();
        let on_loss = failure.clone();
        device.on_uncaptured_error(Arc::new(move |error: wgpu::Error| drop(on_error.set(error.to_string()))));
        device.set_device_lost_callback(move |_, cause| drop(on_loss.set(format!("it was lost ({cause})"))));
        // Binding 0 is an executor's whole memory, and binding 1 a window on its kernels' arguments.
        let entries = [false, true].map(|is_window| wgpu::BindGroupLayoutEntry {
            binding: is_window.into(),
            visibility: wgpu::ShaderStages::COMPUTE,
            ty: wgpu::BindingType::Buffer {
                ty: wgpu::BufferBindingType::Storage { read_only: is_window },
                has_dynamic_offset: is_window,
                min_binding_size: None,
            },
            count: None,
        });
        let bindings = device
            .create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label: None, entries: &entries });
        Ok(Gpu { device, queue, bindings, name, pipelines: Arc::default(), failure })
    }
}

impl std::fmt::Display for Adapter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let info = self.0.get_info();
        write!(f, "{} ({:?}{})", info.name, info.backend, if self.is_software() { ", software" } else { "" })
    }
}

impl Gpu {
    /// Frees the device at once, as when a driver resets it. Every later run on it fails with
    /// [`RunError::Gpu`].
    pub fn destroy(&self) {
        self.device.destroy();
    }

    pub(super) fn error(&self, cause: impl ToString) -> RunError {
        let cause = self.failure.get().cloned().unwrap_or_else(|| cause.to_string());
        RunError::Gpu { name: self.name.clone(), cause }
    }

    pub(super) fn check(&self) -> Result<(), RunError> {
        self.failure.get().map_or(Ok(()), |cause| Err(self.error(cause)))
    }

    pub(super) fn pipeline(&self, source: String) -> wgpu::ComputePipeline {
        let compile = |source: &String| {
            let source = wgpu::ShaderSource::Wgsl(source.into());
            let layout = wgpu::PipelineLayoutDescriptor {
                bind_group_layouts: &[Some(&self.bindings)],
                ..Default::default()
            };
            self.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
                label: None,
                layout: Some(&self.device.create_pipeline_layout(&layout)),
                module: &self
                    .device
                    .create_shader_module(wgpu::ShaderModuleDescriptor { label: None, source }),
                entry_point: None,
                compilation_options: wgpu::PipelineCompilationOptions {
                    zero_initialize_workgroup_memory: false,
                    ..Default::default()
                },
                cache: None,
            })
        };
        self.pipelines
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .entry(source)
            .or_insert_with_key(compile)
            .clone()
    }

    pub(super) fn buffer(&self, words: usize, usage: BufferUsages) -> wgpu::Buffer {
        let size = 4 * words as u64;
        let usage = usage | BufferUsages::COPY_DST;
        self.device.create_buffer(&wgpu::BufferDescriptor {
            label: None,
            size,
            usage,
            mapped_at_creation: false,
        })
    }

    pub(super) fn submit(&self, encoder: wgpu::CommandEncoder) -> Result<wgpu::SubmissionIndex, RunError> {
        let submission = self.queue.submit([encoder.finish()]);
        self.check()?;
        submission.ok_or_else(|| self.error("it takes no more work"))
    }

    /// Waits for a submission, or for all.
    pub(super) fn wait(&self, submission_index: Option<wgpu::SubmissionIndex>) -> Result<(), RunError> {
        // `wgpu` panics if the driver reports the device lost during a poll. Nothing of it is used after that.
        let poll = || self.device.poll(wgpu::PollType::Wait { submission_index, timeout: None });
        let polled = catch_unwind(AssertUnwindSafe(poll))
            .map_err(|panic| self.error(self.failure.get_or_init(|| panic_message(&*panic))))?;
        polled.map_err(|cause| self.error(cause))?;
        self.check()
    }

    /// Waits for all work so far, and returns the parts of `source` one after another.
    pub(super) fn read(
        &self,
        source: &wgpu::Buffer,
        parts: &[std::ops::Range<usize>],
    ) -> Result<Vec<f32>, RunError> {
        let staging =
            self.buffer(1 + parts.iter().map(|part| part.len()).sum::<usize>(), BufferUsages::MAP_READ);
        let mut encoder = self.device.create_command_encoder(&Default::default());
        let mut filled = 0;
        for part in parts {
            encoder.copy_buffer_to_buffer(
                source,
                4 * part.start as u64,
                &staging,
                filled,
                4 * part.len() as u64,
            );
            filled += 4 * part.len() as u64;
        }
        let (sender, mapped) = std::sync::mpsc::channel();
        let submission = self.submit(encoder)?;
        staging.map_async(wgpu::MapMode::Read, .., move |outcome| drop(sender.send(outcome)));
        self.wait(Some(submission))?;
        // Another thread's poll may be the one that delivers this, or may have submitted work that delays it.
        let outcome = loop {
            match mapped.try_recv() {
                Err(std::sync::mpsc::TryRecvError::Empty) => self.wait(None)?,
                outcome => break outcome,
            }
        };
        outcome.map_err(|cause| self.error(cause))?.map_err(|cause| self.error(cause))?;
        let view = staging.get_mapped_range(..).map_err(|cause| self.error(cause))?;
        Ok(bytemuck::pod_collect_to_vec(&view[..filled as usize]))
    }
}
