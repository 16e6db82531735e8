//! What is known about a datatype, for as long as it lives.

use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use tiercoll::Element;

use crate::runs::Runs;
use crate::{Handle, HandleMap, host, never_copy, typemap};

static LAYOUTS: HandleMap<Arc<Layout>, 256> = HandleMap::new();

/// How many simple types go unwatched after a watched one has ended.
///
/// ScaLAPACK, for one, makes a type for every call. Watching for a type's end costs twice as much as measuring
/// it, and more than the host's whole call. A type that lasts is measured at most this often in vain for each that ends.
const UNWATCHED: u32 = 31;
static LEFT_UNWATCHED: AtomicU32 = AtomicU32::new(0);

/// Where one element of a datatype lies in memory.
#[derive(Debug)]
pub(crate) struct Layout {
    pub handle: Handle,
    /// Its bytes when packed.
    pub size: usize,
    /// The distance to the next element.
    pub extent: isize,
    /// The offset of its lowest byte, and the distance from there past its highest.
    pub offset: isize,
    pub reach: usize,
    /// Whether its bytes lie in one run, in the order that they are packed in.
    pub compact: bool,
    pub predefined: bool,
    /// Whether it is predefined or a duplicate of such a type.
    pub basic: bool,
    /// Whether it is one small constructor over predefined types.
    pub simple: bool,
    /// What the kernels take it for. The element's size is the type's extent.
    pub element: Option<Element>,
    /// Its map, unless only the host can pack it.
    pub runs: Option<Runs>,
}

impl Layout {
    /// Stands in for the type of a block with no elements.
    pub const NOTHING: Self = Self {
        handle: 0,
        size: 0,
        extent: 0,
        offset: 0,
        reach: 0,
        compact: true,
        predefined: true,
        basic: false,
        simple: false,
        element: None,
        runs: None,
    };

    /// The layout of `handle`, or `None` if that is not a datatype. It may be put among a blocking call's `own`.
    ///
    /// # Safety
    /// The datatype lives, and `own` is not cleared, while the reference is in use.
    #[inline]
    pub unsafe fn of(handle: Handle, own: Option<&mut Vec<Arc<Self>>>) -> Option<&'static Self> {
        // SAFETY: the caller's promise.
        unsafe { Self::cached(handle).or_else(|| learn(handle, own)) }
    }

    /// The layout of `handle`, if it is watched or predefined and has been used.
    ///
    /// # Safety
    /// The datatype lives while the reference is in use.
    #[inline]
    pub unsafe fn cached(handle: Handle) -> Option<&'static Self> {
        // SAFETY: an entry is removed only at its type's end.
        unsafe { LAYOUTS.get(handle).map(Arc::as_ref) }
    }

    /// Whether `count` elements are their own packed form.
    #[inline]
    pub fn is_dense(&self, count: usize) -> bool {
        self.compact && (self.extent == self.size as isize || count == 1) || count == 0 || self.size == 0
    }

    /// The address of element `index` of a buffer. `MPI_BOTTOM` and negative extents need no special care.
    #[inline]
    pub fn at(&self, buffer: usize, index: isize) -> usize {
        buffer.wrapping_add_signed(index.wrapping_mul(self.extent))
    }

    /// The lowest byte of the element at `address`.
    #[inline]
    pub fn start(&self, address: usize) -> usize {
        address.wrapping_add_signed(self.offset)
    }
}

#[inline(never)]
unsafe fn learn(handle: Handle, own: Option<&mut Vec<Arc<Layout>>>) -> Option<&'static Layout> {
    // SAFETY: the caller keeps the list, and so the layout.
    let lent = |layout: &Arc<Layout>| unsafe { &*Arc::as_ptr(layout) };
    if let Some(layout) = own.as_deref().and_then(|own| own.iter().find(|layout| layout.handle == handle)) {
        return Some(lent(layout));
    }
    if handle == 0 || handle == host().null_datatype {
        return None;
    }
    let layout = Arc::new(typemap::measure(handle)?);
    if let (Some(own), true, left @ 1..) = (own, layout.simple, LEFT_UNWATCHED.load(Relaxed)) {
        LEFT_UNWATCHED.store(left - 1, Relaxed);
        return Some(lent(own.push_mut(layout)));
    }
    remember(layout);
    // SAFETY: the caller's promise.
    unsafe { Layout::cached(handle) }
}

/// Keeps the layout of a live type until that ends.
#[cold]
pub(crate) fn remember(layout: Arc<Layout>) {
    let (host, handle, predefined) = (host(), layout.handle, layout.predefined);
    if LAYOUTS.insert(handle, layout) && !predefined {
        // An attribute's deletion tells of the type's end, before its handle can name another. The key goes with it,
        // since there may be no later chance to free one.
        let mut key = 0;
        // SAFETY: the callbacks have the types that MPI asks for, and the type is alive.
        let watched = unsafe {
            (host.mpi.Type_create_keyval)(never_copy, forget, &mut key, 0) == 0
                && ((host.mpi.Type_set_attr)(handle, key, 0), (host.mpi.Type_free_keyval)(&mut key)).0 == 0
        };
        if !watched {
            LAYOUTS.remove(handle);
        }
    }
}

extern "C" fn forget(handle: Handle, _: c_int, _: usize, _: usize) -> c_int {
    LAYOUTS.remove(host().handle(handle));
    LEFT_UNWATCHED.store(UNWATCHED, Relaxed);
    0
}

/// The layout of a type that is cached, without learning it otherwise. It may outlive the type.
pub(crate) fn known(handle: Handle) -> Option<Arc<Layout>> {
    // SAFETY: the callers hold the type, and the entry is cloned at once.
    unsafe { LAYOUTS.get(handle).cloned() }
}

/// Forgets every type, when MPI has ended.
pub(crate) fn forget_all() {
    LAYOUTS.drain().for_each(drop);
}
