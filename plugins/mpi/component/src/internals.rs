//! What Open MPI exports beyond the standard, and the check that its layouts are the ones that we know.

use std::ffi::{c_char, c_int};
use std::sync::OnceLock;

use tiercoll_mpi::{Handle, Host, Kept, Library, Object, Shell};

use crate::object::{self, Class, Header};
use crate::request::HostRequest;
use crate::{module, parameters, slots};

type InfoCallback = unsafe extern "C" fn(Handle, *const c_char, *const c_char) -> *const c_char;

tiercoll_mpi::functions! {
    /// The host's internal functions.
    pub struct Functions = "";
    required {
        opal_class_initialize(*const Class);
        opal_progress_register(extern "C" fn() -> c_int);
        opal_progress_unregister(extern "C" fn() -> c_int);
        opal_pointer_array_set_item(usize, c_int, usize);
        opal_infosubscribe_subscribe(Handle, *const c_char, *const c_char, InfoCallback);
        opal_info_get_valuelen(usize, *const c_char, *mut c_int, *mut c_int);
        opal_hash_table_get_value_ptr(usize, *const c_char, usize, *mut usize);
        opal_hash_table_set_value_ptr(usize, *const c_char, usize, usize);
        ompi_grequest_complete(usize);
        ompi_coll_base_allgather_intra_recursivedoubling(*const u8, c_int, Handle, *mut u8, c_int, Handle, Handle, usize);
    }
    optional {}
}

/// The host's internal functions and variables.
pub struct Internals {
    pub functions: Functions,
    /// `mca_coll_base_module_t_class`, and our subclass of it.
    pub base_module: *const Class,
    pub module: *const Class,
    /// Where a module has its `coll_module_disable`.
    pub disable_offset: usize,
    /// `ompi_coll_base_nbc_request_t_class`. The bindings take each request from a module to be one.
    pub request: *const Class,
    pub communicator_bytes: usize,
    /// The size of the `opal_infosubscriber_t` that a communicator starts with.
    pub subscriber_bytes: usize,
    pub null_request: usize,
    pub fortran_requests: usize,
    /// The number of communicators that span jobs.
    dynamic_communicators: *const c_int,
}

// SAFETY: the pointers are to the host's static variables, which it guards itself.
unsafe impl Sync for Internals {}
// SAFETY: as for `Sync`.
unsafe impl Send for Internals {}

static INTERNALS: OnceLock<Internals> = OnceLock::new();

#[inline]
pub fn internals() -> &'static Internals {
    INTERNALS.get().expect("the host queries a component before it uses it")
}

impl Internals {
    /// Gets ready for one life of MPI, or says why this host cannot be served.
    pub fn attach() -> Result<(), String> {
        if INTERNALS.get().is_none() {
            let library = Library::get()?;
            let internals = Self::find(library)?;
            slots::locate_bindings(library)?;
            Host::attach(&OpenMpi, None)?;
            INTERNALS.get_or_init(|| internals);
        }
        for class in [internals().module, internals().request] {
            // SAFETY: both are class records. The host forgets their method lists whenever it ends.
            unsafe { (internals().functions.opal_class_initialize)(class) };
        }
        Ok(())
    }

    fn find(library: &Library) -> Result<Self, String> {
        if !matches!(library.open_mpi_series(), Some((4, 1) | (5, 0))) {
            return Err(format!("the component knows Open MPI 4.1 and 5.0, not {}", library.name()));
        }
        let data = |name: &str| library.data(name).ok_or_else(|| format!("this Open MPI has no {name}"));
        let class = |name: &str| data(&format!("{name}_class")).map(|address| address as *const Class);
        let size = |name: &str, fits: &dyn Fn(usize) -> bool| {
            // SAFETY: it is a class record, whose layout is the same in every build.
            let size = unsafe { (*class(name)?).size };
            let unknown = || format!("this Open MPI's {name} has an unknown layout, as in a debug build");
            fits(size).then_some(size).ok_or_else(unknown)
        };
        size("opal_object_t", &|size| size == size_of::<Header>())?;
        size("opal_free_list_item_t", &|size| size == std::mem::offset_of!(HostRequest, kind))?;
        size("ompi_request_t", &|size| size == size_of::<HostRequest>())?;
        let module_bytes = size("mca_coll_base_module_t", &|size| (584..=600).contains(&size))?;
        let subscriber_bytes =
            size_of::<Header>() + size("opal_hash_table_t", &|_| true)? + size_of::<usize>();
        let base_module = class("mca_coll_base_module_t")?;
        Ok(Self {
            functions: Functions::load(library)?,
            base_module,
            disable_offset: if library.open_mpi_series() == Some((4, 1)) { 560 } else { 568 },
            module: Box::leak(Box::new(module::class(base_module, module_bytes))),
            request: class("ompi_coll_base_nbc_request_t")?,
            communicator_bytes: size("ompi_communicator_t", &|_| true)?,
            subscriber_bytes: size("opal_infosubscriber_t", &|size| size == subscriber_bytes)?,
            null_request: data("ompi_request_null")?,
            fortran_requests: data("ompi_request_f_to_c_table")?,
            dynamic_communicators: data("ompi_comm_num_dyncomm")? as _,
        })
    }
}

struct OpenMpi;

impl Shell for OpenMpi {
    fn keep(&self, object: Object) -> Result<Kept, c_int> {
        let (Object::Datatype(handle) | Object::Operation(handle) | Object::Communicator(handle)) = object;
        // SAFETY: each of these handles is the address of a live object.
        unsafe { object::retain(handle) };
        Ok(Kept(object::release, handle))
    }

    fn is_complete(&self, request: Handle) -> bool {
        // SAFETY: the handle is the address of a live request.
        unsafe { HostRequest::is_complete(request as _) }
    }

    fn parameter(&self, name: &str) -> Option<String> {
        parameters::value(name)
    }

    fn may_span_jobs(&self) -> bool {
        // SAFETY: it is the address of a static `int`.
        unsafe { internals().dynamic_communicators.read_volatile() != 0 }
    }
}
