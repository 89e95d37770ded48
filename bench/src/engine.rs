//! The cost of a tiny operation, in Lanista's engine and in MXNet's.

use std::ffi::{c_char, c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use lanista_engine::{Config, Device, Engine, Task, Var};
use libloading::Library;

use crate::median;

const VARIABLES: usize = 1024;

static COUNT: AtomicU64 = AtomicU64::new(0);

/// An engine whose operations increment [`COUNT`].
pub trait Counting {
    fn open() -> Self;
    fn push_write(&self, variable: usize);
    fn wait_for(&self, variable: usize);
    fn wait_all(&self);
}

/// Writes to `spread` variables in turn, then one wait for all.
pub fn throughput<E: Counting>(spread: usize) -> Duration {
    let engine = E::open();
    let operations = 200_000;
    let sample = median(|| {
        COUNT.store(0, Relaxed);
        (0..operations).for_each(|i| engine.push_write(i as usize % spread));
        engine.wait_all();
        assert_eq!(COUNT.load(Relaxed), u64::from(operations));
    });
    sample / operations
}

pub fn round_trip<E: Counting>() -> Duration {
    let engine = E::open();
    median(|| {
        COUNT.store(0, Relaxed);
        engine.push_write(0);
        engine.wait_for(0);
        assert_eq!(COUNT.load(Relaxed), 1);
    })
}

pub struct Lanista(Engine, Vec<Var>);

impl Counting for Lanista {
    fn open() -> Self {
        let engine = Engine::new(Config::default());
        let variables = (0..VARIABLES).map(|_| engine.variable()).collect();
        Lanista(engine, variables)
    }

    fn push_write(&self, variable: usize) {
        let counter = std::hint::black_box(&COUNT);
        let pushed = self.0.push(Task::on(Device::Cpu(0)).writes(self.1[variable]), move |_| {
            counter.fetch_add(1, Relaxed);
            Ok(())
        });
        pushed.expect("the engine runs");
    }

    fn wait_for(&self, variable: usize) {
        self.0.wait_for(self.1[variable], None).expect("nothing fails");
    }

    fn wait_all(&self) {
        self.0.wait_all(None).expect("nothing fails");
    }
}

type Handle = *mut c_void;
type Work = extern "C" fn(Handle, Handle);
type PushSync = extern "C" fn(
    Work,
    Handle,
    Handle,
    *const [c_int; 2],
    *const Handle,
    c_int,
    *const Handle,
    c_int,
    Handle,
    c_int,
    *const c_char,
) -> c_int;

/// The C interface of the `libmxnet.so` that the environment variable `MXNET` names.
pub struct Mxnet {
    push: PushSync,
    wait_for: extern "C" fn(Handle) -> c_int,
    wait_all: extern "C" fn() -> c_int,
    arrays: Vec<Handle>,
}

impl Counting for Mxnet {
    fn open() -> Self {
        type Create = extern "C" fn(*const u32, u32, c_int, c_int, c_int, c_int, *mut Handle) -> c_int;
        fn symbol<T: Copy>(library: &Library, name: &str) -> T {
            // SAFETY: each type is its function's declaration in MXNet 1.9's `c_api.h`.
            *unsafe { library.get(name) }.expect("MXNet 1.9 has the function")
        }
        let path = std::env::var_os("MXNET").expect("MXNET names libmxnet.so");
        // SAFETY: the person running the benchmark vouches for the library, which is never unloaded.
        let library = Box::leak(Box::new(unsafe { Library::new(&path) }.expect("the library loads")));
        let mut arrays = vec![null_mut(); VARIABLES];
        for array in &mut arrays {
            assert_eq!(symbol::<Create>(library, "MXNDArrayCreateEx")(&1, 1, 1, 0, 0, 0, array), 0);
        }
        let wait_for = symbol(library, "MXNDArrayWaitToRead");
        let wait_all = symbol(library, "MXNDArrayWaitAll");
        Mxnet { push: symbol(library, "MXEnginePushSyncND"), wait_for, wait_all, arrays }
    }

    fn push_write(&self, variable: usize) {
        extern "C" fn count(_: Handle, _: Handle) {
            COUNT.fetch_add(1, Relaxed);
        }
        let cpu = [1, 0];
        let none = null_mut();
        assert_eq!(
            (self.push)(count, none, none, &cpu, null(), 0, &self.arrays[variable], 1, none, 0, null()),
            0
        );
    }

    fn wait_for(&self, variable: usize) {
        assert_eq!((self.wait_for)(self.arrays[variable]), 0);
    }

    fn wait_all(&self) {
        assert_eq!((self.wait_all)(), 0);
    }
}
