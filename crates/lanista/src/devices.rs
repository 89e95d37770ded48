//! Which devices learn.

use lanista_device::{Adapter, Vendor};
use lanista_rl::Device;
use lanista_rl::learner::Devices;
use lanista_rl::run::RunOptions;

use crate::{Result, bail};

const VISIBLE: &str = "CUDA_VISIBLE_DEVICES";

/// A device as the user names it.
#[derive(Debug, PartialEq)]
enum Name {
    /// As `lanista devices` numbers it.
    Listed(Device),
    /// As PyTorch numbers it: among the GPUs of one vendor.
    OfVendor(Vendor, usize),
}

impl Name {
    fn parse(text: &str) -> Result<Name, String> {
        let (kind, index) = text.trim().split_once(':').unwrap_or((text.trim(), "0"));
        match (kind.to_lowercase().as_str(), index.parse()) {
            ("cpu", Ok(index)) => Ok(Name::Listed(Device::Cpu(index))),
            ("gpu" | "mps", Ok(index)) => Ok(Name::Listed(Device::Gpu(index))),
            ("cuda", Ok(index)) => Ok(Name::OfVendor(Vendor::Nvidia, index)),
            ("xpu", Ok(index)) => Ok(Name::OfVendor(Vendor::Intel, index)),
            _ => {
                Err(format!("{text:?} is not a device such as cpu:0 or gpu:0; `lanista devices` lists them"))
            }
        }
    }
}

/// The device of this name, which may be PyTorch's.
pub fn parse(text: &str) -> Result<Device, String> {
    match Name::parse(text)? {
        Name::Listed(device) => Ok(device),
        Name::OfVendor(vendor, index) => {
            let vendors: Vec<Vendor> = Adapter::all().iter().map(Adapter::vendor).collect();
            let is_restricted = std::env::var_os(VISIBLE).is_some();
            position_of(vendor, index, &vendors, is_restricted)
                .map(Device::Gpu)
                .ok_or_else(|| missing(text.trim()))
        }
    }
}

/// Where a vendor's GPU of this index is among all GPUs.
///
/// Many configs say `cuda` for whatever GPU there is, so on a machine without NVIDIA's it counts them all. That
/// does not hold if the list `is_restricted`, where NVIDIA's may only be hidden.
fn position_of(vendor: Vendor, index: usize, gpus: &[Vendor], is_restricted: bool) -> Option<usize> {
    let means_any = vendor == Vendor::Nvidia && !gpus.contains(&vendor) && !is_restricted;
    (0..gpus.len()).filter(|&at| means_any || gpus[at] == vendor).nth(index)
}

/// `--devices` wins over `--torch-device`. A run with a seed must repeat, so it chooses nothing by timing.
pub fn choose(listed: &[Device], torch_device: Option<&str>, has_seed: bool) -> Result<Devices> {
    let devices = match (listed, torch_device) {
        ([], None) => return Ok(Devices::Fastest { timed: !has_seed }),
        ([], Some(name)) => match parse(name)? {
            Device::Cpu(_) => return Ok(Devices::Cpu),
            gpu => vec![gpu],
        },
        _ => listed.to_vec(),
    };
    for (at, device) in devices.iter().enumerate() {
        if devices[..at].contains(device) {
            bail!("--devices names {device} twice");
        }
        if matches!(device, Device::Gpu(index) if *index >= Adapter::all().len()) {
            bail!("{}", missing(&device.to_string()));
        }
    }
    Ok(Devices::Replicas(devices))
}

fn missing(name: &str) -> String {
    format!("there is no {name}; update the graphics driver, or choose from {}", list().replace('\n', "; "))
}

/// What `lanista devices` prints.
pub fn list() -> String {
    let mut lines = vec![format!("cpu:0 to cpu:{}", RunOptions::default().threads - 1)];
    for (index, adapter) in Adapter::all().iter().enumerate() {
        lines.push(format!("gpu:{index}: {adapter}"));
    }
    if let Some(visible) = std::env::var_os(VISIBLE) {
        lines.push(format!(
            "{VISIBLE} is {visible:?}, which may hide GPUs. To use one, give its index there rather than a UUID, \
             and with cards of different models also set CUDA_DEVICE_ORDER=PCI_BUS_ID"
        ));
    }
    lines.join("\n")
}

/// Outside a desktop session, turns off the Mesa layer that asks the desktop for its GPU, and complains of finding none.
///
/// # Safety
/// This sets an environment variable, so no other thread may exist.
pub unsafe fn skip_search_for_desktop() {
    let has_session =
        std::env::var_os("XDG_RUNTIME_DIR").is_some_and(|path| std::path::Path::new(&path).is_absolute());
    let user_relies_on_layer =
        ["MESA_VK_DEVICE_SELECT", "DRI_PRIME"].iter().any(|name| std::env::var_os(name).is_some());
    if cfg!(target_os = "linux") && !has_session && !user_relies_on_layer {
        // SAFETY: the caller vouches that no other thread can be reading the environment.
        unsafe { std::env::set_var("NODEVICE_SELECT", "1") };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pytorchs_names_are_understood() {
        assert_eq!(Name::parse("xpu"), Ok(Name::OfVendor(Vendor::Intel, 0)));
        assert_eq!(Name::parse("xpu:1"), Ok(Name::OfVendor(Vendor::Intel, 1)));
        assert_eq!(Name::parse(" CUDA:2 "), Ok(Name::OfVendor(Vendor::Nvidia, 2)));
        assert_eq!(Name::parse("mps"), Ok(Name::Listed(Device::Gpu(0))));
        assert!(Name::parse("tpu").is_err());
    }

    #[test]
    fn an_index_counts_only_its_vendors_cards() {
        use Vendor::{Intel, Nvidia, Other};
        let gpus = [Other, Nvidia, Nvidia, Intel];
        assert_eq!(position_of(Nvidia, 1, &gpus, false), Some(2));
        assert_eq!(position_of(Nvidia, 2, &gpus, false), None);
        assert_eq!(position_of(Intel, 0, &gpus, true), Some(3));
        assert_eq!(position_of(Intel, 0, &[Nvidia], false), None);
        assert_eq!(position_of(Nvidia, 0, &[Other], false), Some(0));
        assert_eq!(position_of(Nvidia, 0, &[Intel], true), None);
    }
}
