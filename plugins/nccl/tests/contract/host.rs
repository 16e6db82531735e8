//! NCCL's side of the interface: the library is opened by name, and each version's tables are called alike.

use std::ffi::{CStr, c_char, c_int};
use std::path::PathBuf;
use std::ptr::null_mut;
use std::sync::Mutex;

use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};
use tiercoll_nccl::abi::*;
use tiercoll_nccl::tables::*;

pub const VERSIONS: [u32; 5] = [4, 6, 8, 11, 12];
pub type Outcome<T = ()> = Result<T, Code>;
pub type Handle = [u8; 128];

/// Each line that was logged, with its level.
pub static LOG: Mutex<Vec<(u32, String)>> = Mutex::new(Vec::new());

unsafe extern "C" fn log(
    level: u32,
    _: u64,
    _: *const c_char,
    _: c_int,
    format: *const c_char,
    text: *const c_char,
) {
    // SAFETY: the format is a string, and says that the next argument is one.
    unsafe {
        assert_eq!(CStr::from_ptr(format), c"%s");
        LOG.lock().unwrap().push((level, CStr::from_ptr(text).to_string_lossy().into()));
    }
}

fn logger() -> Option<Logger> {
    // SAFETY: Linux passes a pointer among variable arguments as it does a fixed one.
    Some(unsafe { std::mem::transmute::<*const (), Logger>(log as _) })
}

/// Whether a line of the log has these words.
pub fn logged(words: &str) -> bool {
    LOG.lock().unwrap().iter().any(|(_, line)| line.contains(words))
}

pub fn library_path() -> PathBuf {
    // Not `current_exe`, whose answer changes in a mount namespace within the guest's chroot.
    PathBuf::from(std::env::args_os().next().unwrap()).with_file_name("libtiercoll_nccl.so")
}

fn check(code: Code) -> Outcome {
    if code == Code::SUCCESS { Ok(()) } else { Err(code) }
}

/// Makes a call that gives a pointer, into a place that holds NCCL's hint that completion is optional.
fn take(call: impl FnOnce(Out) -> Code) -> Outcome<Option<usize>> {
    let mut place = 1 as Opaque;
    let code = call(&mut place);
    assert_ne!(place as usize, 1, "the hint was left in place");
    check(code).map(|()| Some(place as usize).filter(|&it| it != 0))
}

/// Runs the expression of the plugin's version on that version's table.
macro_rules! each {
    ($plugin:ident.$table:ident as $t:ident: $($($version:literal)|+ => $call:expr),+) => {
        // SAFETY: the tests keep NCCL's side of the contract, but for the arguments that they expect to be refused.
        unsafe { match $plugin.version { $($($version => { let $t = &*($plugin.$table as *const each!(@$table $version)); $call })+)+ _ => unreachable!() } }
    };
    (@net $version:tt) => { <Version<$version> as Tables>::Net };
    (@collnet $version:tt) => { <Version<$version> as Tables>::CollNet };
}

struct Version<const NUMBER: u32>;

trait Tables {
    type Net;
    type CollNet;
}

macro_rules! versions {
    ($($number:literal $net:ident $collnet:ident $properties:ident),*) => {$(
        impl Tables for Version<$number> {
            type Net = $net<$properties>;
            type CollNet = $collnet<$properties>;
        }
    )*};
}

versions!(4 Net4 CollNet4 Properties4, 6 Net6 CollNet6 Properties6, 8 Net8 CollNet8 Properties8, 11 Net11 CollNet11 Properties11, 12 Net11 CollNet11 Properties12);

/// What all versions say of a device, and what only later ones do.
#[derive(Debug, PartialEq)]
pub struct Description {
    pub name: &'static CStr,
    pub pointers: c_int,
    pub speed: c_int,
    pub receives: c_int,
    pub longest: usize,
}

pub struct Plugin {
    pub version: u32,
    net: usize,
    collnet: usize,
    contexts: [usize; 2],
    _library: Library,
}

macro_rules! description {
    ($table:ident, $index:ident, $it:ident, $receives:expr, $longest:expr) => {{
        let mut $it = std::mem::zeroed();
        check(($table.properties)($index, &mut $it))?;
        let (name, pointers, speed) = (CStr::from_ptr($it.name), $it.pointers, $it.speed);
        Ok(Description { name, pointers, speed, receives: $receives, longest: $longest })
    }};
}

impl Plugin {
    pub fn open(version: u32) -> Self {
        // SAFETY: the library is ours, and the symbols are only taken as addresses.
        unsafe {
            let library = Library::open(Some(library_path()), RTLD_NOW | RTLD_LOCAL).unwrap();
            let table =
                |kind| library.get::<usize>(format!("nccl{kind}Plugin_v{version}")).map(|it| *it).unwrap();
            let (net, collnet) = (table("Net"), table("CollNet"));
            assert!([net, collnet].iter().all(|&table| CStr::from_ptr(*(table as *const _)) == c"tiercoll"));
            Self { version, net, collnet, contexts: [0; 2], _library: library }
        }
    }

    pub fn init(&mut self, class: c_int) -> Outcome {
        let context = (&raw mut self.contexts[0]).cast();
        check(
            each!(self.net as t: 4 | 6 | 8 => (t.init)(logger()), 11 | 12 => (t.init)(context, 7, &class, logger(), null_mut())),
        )
    }

    pub fn init_collnet(&mut self) -> Outcome {
        let context = (&raw mut self.contexts[1]).cast();
        check(
            each!(self.collnet as t: 4 | 6 | 8 => (t.init)(logger()), 11 | 12 => (t.init)(context, 7, logger())),
        )
    }

    pub fn started(version: u32) -> Self {
        let mut plugin = Self::open(version);
        plugin.init(-1).unwrap_or_else(|code| panic!("{code:?}: {LOG:?}"));
        plugin
    }

    pub fn finalize(self) {
        if self.version >= 11 {
            check(each!(self.net as t: 11 | 12 => (t.finalize)(self.contexts[0] as _))).unwrap();
            check(each!(self.collnet as t: 11 | 12 => (t.finalize)(self.contexts[1] as _))).unwrap();
        }
    }

    pub fn describe(&self, index: c_int) -> Outcome<Description> {
        each!(self.net as t: 4 => description!(t, index, it, 1, LONGEST), 6 | 8 => description!(t, index, it, it.receives, LONGEST),
            11 | 12 => description!(t, index, it, it.receives, it.longest_message))
    }

    pub fn describe_collnet(&self, index: c_int) -> Outcome<Description> {
        each!(self.collnet as t: 4 | 6 | 8 => description!(t, index, it, 1, LONGEST), 11 | 12 => description!(t, index, it, 1, it.longest_collective))
    }

    /// The net's devices, and collnet's.
    pub fn devices(&self) -> [c_int; 2] {
        let mut counts = [0; 2];
        check(each!(self.net as t: 4 | 6 | 8 | 11 | 12 => (t.devices)(&mut counts[0]))).unwrap();
        check(each!(self.collnet as t: 4 | 6 | 8 | 11 | 12 => (t.devices)(&mut counts[1]))).unwrap();
        counts
    }

    pub fn listen(&self, device: c_int) -> Outcome<(usize, Handle)> {
        let mut handle = [0xee; 128];
        let at = handle.as_mut_ptr().cast();
        let listener = take(
            |out| each!(self.net as t: 4 | 6 | 8 => (t.listen)(device, at, out), 11 | 12 => (t.listen)(self.contexts[0] as _, device, at, out)),
        )?;
        Ok((listener.expect("a listener comes at once"), handle))
    }

    pub fn connect(&self, device: c_int, handle: &mut Handle) -> Outcome<Option<usize>> {
        let at = handle.as_mut_ptr().cast();
        take(|out| {
            each!(self.net as t: 4 | 6 => (t.connect)(device, at, out), 8 => (t.connect)(device, at, out, &mut null_mut()),
            11 | 12 => (t.connect)(self.contexts[0] as _, device, at, out, &mut null_mut()))
        })
    }

    pub fn accept(&self, listener: usize) -> Outcome<Option<usize>> {
        take(
            |out| each!(self.net as t: 4 | 6 => (t.accept)(listener as _, out), 8 | 11 | 12 => (t.accept)(listener as _, out, &mut null_mut())),
        )
    }

    pub fn register(&self, comm: usize, bytes: &[u8], kind: c_int) -> Outcome<usize> {
        let call = |out| each!(self.net as t: 4 | 6 | 8 | 11 | 12 => (t.register)(comm as _, bytes.as_ptr() as _, bytes.len() as _, kind, out));
        take(call).map(|it| it.expect("a registration is not null"))
    }

    pub fn register_dmabuf(&self, comm: usize, bytes: &[u8], descriptor: c_int) -> Outcome<Option<usize>> {
        take(
            |out| each!(self.net as t: 6 | 8 | 11 | 12 => (t.register_dmabuf)(comm as _, bytes.as_ptr() as _, bytes.len(), CUDA, 0, descriptor, out)),
        )
    }

    pub fn deregister(&self, comm: usize, registration: usize) {
        check(each!(self.net as t: 4 | 6 | 8 | 11 | 12 => (t.deregister)(comm as _, registration as _)))
            .unwrap();
    }

    /// A buffer is its address, its length and its tag.
    pub fn send(
        &self,
        comm: usize,
        (address, len, tag): (usize, usize, c_int),
        region: usize,
    ) -> Outcome<Option<usize>> {
        let (comm, at, region) = (comm as Opaque, address as Opaque, region as Opaque);
        take(|out| {
            each!(self.net as t: 4 => (t.send)(comm, at, len as _, region, out), 6 | 8 => (t.send)(comm, at, len as _, tag, region, out),
            11 | 12 => (t.send)(comm, at, len, tag, region, null_mut(), out))
        })
    }

    pub fn receive(
        &self,
        comm: usize,
        buffers: &[(usize, usize, c_int)],
        region: usize,
    ) -> Outcome<Option<usize>> {
        let (comm, count, mut arrays) = (
            comm as Opaque,
            buffers.len() as c_int,
            ([null_mut(); 9], [0; 9], [0; 9], [0; 9], [region as Opaque; 9]),
        );
        for (index, &(address, len, tag)) in buffers.iter().enumerate() {
            (arrays.0[index], arrays.1[index], arrays.2[index], arrays.3[index]) =
                (address as Opaque, len as c_int, len, tag);
        }
        let (at, short, long, tags, regions) = (
            arrays.0.as_mut_ptr(),
            arrays.1.as_mut_ptr(),
            arrays.2.as_mut_ptr(),
            arrays.3.as_mut_ptr(),
            arrays.4.as_mut_ptr(),
        );
        take(|out| {
            each!(self.net as t: 4 => (t.receive)(comm, *at, *short, *regions, out), 6 | 8 => (t.receive)(comm, count, at, short, tags, regions, out),
            11 | 12 => (t.receive)(comm, count, at, long, tags, regions, null_mut(), out))
        })
    }

    pub fn flush(
        &self,
        comm: usize,
        address: usize,
        mut len: c_int,
        region: usize,
    ) -> Outcome<Option<usize>> {
        let (mut at, mut region) = (address as Opaque, region as Opaque);
        take(
            |out| each!(self.net as t: 4 => (t.flush)(comm as _, at, len, region, out), 6 | 8 | 11 | 12 => (t.flush)(comm as _, 1, &mut at, &mut len, &mut region, out)),
        )
    }

    pub fn test(&self, request: usize, sizes: Option<&mut [c_int]>) -> Outcome<bool> {
        let (mut done, sizes) = (-1, sizes.map_or(null_mut(), <[_]>::as_mut_ptr));
        let code = each!(self.net as t: 4 | 6 | 8 | 11 | 12 => (t.test)(request as _, &mut done, sizes));
        assert!(done == 0 || done == 1, "`done` was not written");
        check(code).map(|()| done == 1)
    }

    pub fn close(&self, comm: usize, sends: bool) {
        check(each!(self.net as t: 4 | 6 | 8 | 11 | 12 => if sends { (t.close_send)(comm as _) } else { (t.close_receive)(comm as _) })).unwrap();
    }

    pub fn close_listen(&self, listener: usize) {
        check(each!(self.net as t: 4 | 6 | 8 | 11 | 12 => (t.close_listen)(listener as _))).unwrap();
    }

    /// Listens, has `share` exchange the handles, and connects. As in NCCL, only a success closes the listener.
    pub fn join(&self, rank: usize, share: impl FnOnce(Handle) -> Vec<Handle>) -> Outcome<usize> {
        let mut handle = [0; 128];
        let at = handle.as_mut_ptr().cast();
        let listen = |out| each!(self.collnet as t: 4 | 6 | 8 => (t.listen)(0, at, out), 11 | 12 => (t.listen)(self.contexts[1] as _, 0, at, out));
        let listener = take(listen)?.unwrap() as Opaque;
        let mut handles = share(handle);
        let mut all: Vec<Opaque> = handles.iter_mut().map(|handle| handle.as_mut_ptr().cast()).collect();
        let comm = take(
            |out| each!(self.collnet as t: 4 | 6 | 8 | 11 | 12 => (t.connect)(all.as_mut_ptr(), all.len() as _, rank as _, listener, out)),
        )?;
        check(each!(self.collnet as t: 4 | 6 | 8 | 11 | 12 => (t.close_listen)(listener)))
            .map(|()| comm.unwrap())
    }

    pub fn supports(&self, kind: c_int, op: c_int) -> bool {
        let mut answer = -1;
        check(each!(self.collnet as t: 4 | 6 | 8 | 11 | 12 => (t.supports)(kind, op, &mut answer))).unwrap();
        answer == 1
    }

    /// Whether the table has an allgather, and a reduce-scatter.
    pub fn has_windows(&self) -> [bool; 2] {
        each!(self.collnet as t: 8 | 11 | 12 => [t.allgather.is_some(), t.reduce_scatter.is_some()])
    }

    /// Registers, flushes and deregisters a buffer of collnet's.
    pub fn touch(&self, comm: usize, bytes: &[u8], kind: c_int) -> Outcome {
        let (comm, at) = (comm as Opaque, bytes.as_ptr() as Opaque);
        let region = take(|out| each!(self.collnet as t: 4 | 6 | 8 | 11 | 12 => (t.register)(comm, at, bytes.len() as _, kind, out)))?.unwrap() as Opaque;
        assert_eq!(
            take(|out| each!(self.collnet as t: 4 | 6 | 8 | 11 | 12 => (t.flush)(comm, at, 1, region, out))),
            Ok(None)
        );
        check(each!(self.collnet as t: 4 | 6 | 8 | 11 | 12 => (t.deregister)(comm, region)))
    }

    pub fn allreduce(
        &self,
        comm: usize,
        [from, to]: [usize; 2],
        count: usize,
        kind: c_int,
        op: c_int,
    ) -> Outcome<Option<usize>> {
        take(
            |out| each!(self.collnet as t: 4 | 6 | 8 | 11 | 12 => (t.allreduce)(comm as _, from as _, to as _, count as _, kind, op, null_mut(), null_mut(), out)),
        )
    }

    /// An allgather, or with a type a reduce-scatter of sums, on the window at `offset` that `parts` make up.
    pub fn window(
        &self,
        comm: usize,
        own: usize,
        parts: &[(usize, usize)],
        [block, offset]: [usize; 2],
        kind: Option<c_int>,
    ) -> Outcome<Option<usize>> {
        let (len, count, comm, own) =
            (parts.iter().map(|part| part.1).sum(), parts.len() as c_int, comm as Opaque, own as Opaque);
        take(|out| {
            each!(self.collnet as t: 8 | 11 | 12 => {
                let parts: Vec<_> = parts.iter().map(|&(at, len)| Part { registration: null_mut(), address: at as _, size: len as _ }).collect();
                match kind {
                    None => t.allgather.unwrap()(comm, own, count, parts.as_ptr(), block, offset, len, null_mut(), out),
                    Some(kind) => t.reduce_scatter.unwrap()(comm, count, parts.as_ptr(), own, block, offset, len, kind, 0, null_mut(), out),
                }
            })
        })
    }

    pub fn test_collnet(&self, request: usize) -> Outcome<Option<usize>> {
        let (mut done, mut size) = (-1, -1);
        check(each!(self.collnet as t: 4 | 6 | 8 | 11 | 12 => (t.test)(request as _, &mut done, &mut size)))?;
        Ok((done != 0).then_some(size as usize))
    }

    pub fn close_collnet(&self, comm: usize) {
        check(each!(self.collnet as t: 4 | 6 | 8 | 11 | 12 => (t.close)(comm as _))).unwrap();
    }
}
