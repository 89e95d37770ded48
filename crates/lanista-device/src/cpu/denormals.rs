//! Treats denormal numbers as zero during a run.
//!
//! Adam's moments decay into that range for every weight that stops receiving gradient, and x86 processors
//! take up to a hundred times longer over them. ARM processors do not, so nothing changes there.

/// Restores the thread's previous mode when dropped.
pub struct Flush {
    #[cfg(target_arch = "x86_64")]
    saved: u32,
}

#[cfg(not(target_arch = "x86_64"))]
impl Flush {
    pub fn new() -> Flush {
        Flush {}
    }
}

#[cfg(target_arch = "x86_64")]
impl Flush {
    const FLUSH_TO_ZERO: u32 = 1 << 15;
    const DENORMALS_ARE_ZERO: u32 = 1 << 6;

    pub fn new() -> Flush {
        let mut saved = 0;
        // SAFETY: this stores the control register, which every x86-64 processor has, into a local.
        unsafe { std::arch::asm!("stmxcsr [{}]", in(reg) &raw mut saved, options(nostack)) };
        Flush::set(saved | Flush::FLUSH_TO_ZERO | Flush::DENORMALS_ARE_ZERO);
        Flush { saved }
    }

    fn set(mode: u32) {
        // SAFETY: `mode` is the register's own value with at most two defined bits added. They change only
        // results below 1e-38, and no address or length is ever computed from such a value.
        unsafe { std::arch::asm!("ldmxcsr [{}]", in(reg) &raw const mode, options(nostack, readonly)) };
    }
}

#[cfg(target_arch = "x86_64")]
impl Drop for Flush {
    fn drop(&mut self) {
        Flush::set(self.saved);
    }
}
