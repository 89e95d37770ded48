//! Which devices learn.

use lanista_device::Adapter;
use lanista_rl::{Device, Devices};

use crate::{Result, bail};

pub fn parse(text: &str) -> Result<Device, String> {
    let (kind, index) = text.trim().split_once(':').unwrap_or((text.trim(), "0"));
    match (kind.to_lowercase().as_str(), index.parse()) {
        ("cpu", Ok(index)) => Ok(Device::Cpu(index)),
        ("gpu" | "cuda" | "mps", Ok(index)) => Ok(Device::Gpu(index)),
        _ => Err(format!("{text:?} is not a device such as cpu:0 or gpu:0; `lanista devices` lists them")),
    }
}

/// `--devices` wins over `--torch-device`. A run with a seed must repeat, so it chooses nothing by timing.
pub fn choose(listed: &[Device], torch_device: Option<&str>, has_seed: bool) -> Result<Devices> {
    let devices = match (listed, torch_device.map(parse).transpose()?) {
        ([], None) => return Ok(Devices::Fastest { timed: !has_seed }),
        ([], Some(Device::Cpu(_))) => return Ok(Devices::default()),
        ([], Some(gpu)) => vec![gpu],
        _ => listed.to_vec(),
    };
    if let Some(twice) = devices.iter().enumerate().find(|(at, device)| devices[..*at].contains(device)) {
        bail!("--devices names {} twice", twice.1);
    }
    if let Some(gpu) =
        devices.iter().find(|device| matches!(device, Device::Gpu(index) if *index >= Adapter::all().len()))
    {
        bail!("there is no {gpu}; update the graphics driver, or choose from {}", list().replace('\n', "; "));
    }
    Ok(Devices::Replicas(devices))
}

pub fn list() -> String {
    let gpus =
        Adapter::all().into_iter().enumerate().map(|(index, adapter)| format!("\ngpu:{index}: {adapter}"));
    format!("cpu:0 to cpu:{}{}", Devices::default().count() - 1, gpus.collect::<String>())
}
