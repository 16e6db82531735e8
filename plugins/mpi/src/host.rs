//! The MPI that tiercoll is loaded into: its functions, its constants, and the plugin that joins the two.

use std::ffi::{CStr, CString, c_char, c_int};
use std::sync::OnceLock;

use tiercoll::{Element, Error, Reason};

use crate::abi::{DATATYPES, OPERATIONS, Predefined};
use crate::{Family, Handle, Library, Result, operator};

/// Room for any family's `MPI_Status`.
#[derive(Default)]
#[repr(C, align(8))]
pub struct Status(pub [c_int; 8]);

type Out<T> = *mut T;
type CopyAttribute = unsafe extern "C" fn(Handle, c_int, usize, usize, usize, Out<c_int>) -> c_int;
type DeleteAttribute = unsafe extern "C" fn(Handle, c_int, usize, usize) -> c_int;

crate::functions! {
    /// The host's own MPI functions. A handle that one writes must start as 0, since MPICH writes half of it.
    pub struct Mpi = "PMPI_";
    required {
        Initialized(Out<c_int>);
        Finalized(Out<c_int>);
        Query_thread(Out<c_int>);
        Add_error_code(c_int, Out<c_int>);
        Add_error_string(c_int, *const c_char);
        Error_class(c_int, Out<c_int>);
        Error_string(c_int, Out<u8>, Out<c_int>);
        Errhandler_free(Out<Handle>);
        Comm_rank(Handle, Out<c_int>);
        Comm_size(Handle, Out<c_int>);
        Comm_test_inter(Handle, Out<c_int>);
        Comm_get_parent(Out<Handle>);
        Comm_group(Handle, Out<Handle>);
        Comm_split(Handle, c_int, c_int, Out<Handle>);
        Comm_free(Out<Handle>);
        Comm_get_errhandler(Handle, Out<Handle>);
        Comm_set_errhandler(Handle, Handle);
        Comm_call_errhandler(Handle, c_int);
        Comm_create_keyval(CopyAttribute, DeleteAttribute, Out<c_int>, usize);
        Comm_free_keyval(Out<c_int>);
        Comm_get_attr(Handle, c_int, Out<usize>, Out<c_int>);
        Comm_set_attr(Handle, c_int, usize);
        Group_translate_ranks(Handle, c_int, *const c_int, Handle, Out<c_int>);
        Group_free(Out<Handle>);
        Type_size_x(Handle, Out<i64>);
        Type_get_extent_x(Handle, Out<i64>, Out<i64>);
        Type_get_true_extent_x(Handle, Out<i64>, Out<i64>);
        Type_get_envelope(Handle, Out<c_int>, Out<c_int>, Out<c_int>, Out<c_int>);
        Type_get_contents(Handle, c_int, c_int, c_int, Out<c_int>, Out<i64>, Out<Handle>);
        Type_contiguous(c_int, Handle, Out<Handle>);
        Type_create_hindexed(c_int, *const c_int, *const i64, Handle, Out<Handle>);
        Type_commit(Out<Handle>);
        Type_free(Out<Handle>);
        Type_create_keyval(CopyAttribute, DeleteAttribute, Out<c_int>, usize);
        Type_free_keyval(Out<c_int>);
        Type_set_attr(Handle, c_int, usize);
        Pack(usize, c_int, Handle, usize, c_int, Out<c_int>, Handle);
        Unpack(usize, c_int, Out<c_int>, usize, c_int, Handle, Handle);
        Op_commutative(Handle, Out<c_int>);
        Reduce_local(usize, usize, c_int, Handle, Handle);
        Isend(usize, c_int, Handle, c_int, c_int, Handle, Out<Handle>);
        Irecv(usize, c_int, Handle, c_int, c_int, Handle, Out<Handle>);
        Recv(usize, c_int, Handle, c_int, c_int, Handle, Out<Status>);
        Iprobe(c_int, c_int, Handle, Out<c_int>, Out<Status>);
        Test(Out<Handle>, Out<c_int>, Out<Status>);
        Request_get_status(Handle, Out<c_int>, Out<Status>);
        Cancel(Out<Handle>);
        Request_free(Out<Handle>);
        Get_elements_x(*const Status, Handle, Out<i64>);
    }
    optional {
        Type_get_envelope_c(Handle, Out<i64>, Out<i64>, Out<i64>, Out<i64>, Out<c_int>);
        Type_get_contents_c(Handle, i64, i64, i64, i64, Out<c_int>, Out<i64>, Out<i64>, Out<Handle>);
        Session_init(Handle, Handle, Out<Handle>);
        Session_finalize(Out<Handle>);
        Group_from_session_pset(Handle, *const c_char, Out<Handle>);
        Pack_c(usize, i64, Handle, usize, i64, Out<i64>, Handle);
        Unpack_c(usize, i64, Out<i64>, usize, i64, Handle, Handle);
    }
}

crate::functions! {
    /// What Open MPI exports beyond the standard.
    pub(crate) struct OpenMpi = "";
    required {}
    optional {
        ompi_datatype_sndrcv(usize, usize, Handle, usize, usize, Handle);
        opal_progress();
        ompi_comm_set(*mut Handle, Handle, c_int, usize, c_int, usize, usize, Handle, usize, usize, usize);
        ompi_comm_nextcid(Handle, Handle, Handle, *const c_int, usize, bool, c_int);
        ompi_comm_activate(*mut Handle, Handle, Handle, *const c_int, usize, bool, c_int);
    }
}

/// Something of the host's that the program may free while a request uses it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Object {
    /// A derived datatype.
    Datatype(Handle),
    /// A user operation.
    Operation(Handle),
    /// A communicator.
    Communicator(Handle),
}

/// A hold on an [`Object`]: a function that ends it, and that function's argument.
pub struct Kept(pub unsafe fn(Handle), pub Handle);

impl Drop for Kept {
    fn drop(&mut self) {
        // SAFETY: the shell paired the function with its argument, and this is its only call.
        unsafe { self.0(self.1) }
    }
}

/// What the front end needs from a plugin, because MPI has no function for it.
pub trait Shell: Sync {
    /// Keeps the handle of a live object valid until the result is dropped.
    fn keep(&self, object: Object) -> Result<Kept, c_int>;

    /// Whether a live request is complete, without entering the host's progress engine.
    fn is_complete(&self, request: Handle) -> bool;

    /// Drives the host's progress engine once. Not called for Open MPI, which exports that.
    fn drive(&self) {}

    /// False if no communicator can hold processes of another job. It is asked at each set-up.
    fn may_span_jobs(&self) -> bool;

    /// The value that the host's own parameters give to the setting of this name.
    fn parameter(&self, _name: &str) -> Option<String> {
        None
    }
}

/// The host.
pub struct Host {
    /// Its library.
    pub library: &'static Library,
    /// Its functions.
    pub mpi: Mpi,
    /// `MPI_BYTE`.
    pub byte: Handle,
    /// `MPI_COMM_NULL`.
    pub null_communicator: Handle,
    /// `MPI_INFO_NULL`.
    pub null_info: Handle,
    pub(crate) open_mpi: OpenMpi,
    pub(crate) shell: &'static dyn Shell,
    /// Why the program's non-blocking calls cannot be served, if they cannot.
    pub unhooked: Option<Reason>,
    /// `MPI_COMM_WORLD`.
    pub world: Handle,
    pub(crate) packed: Handle,
    pub(crate) null_datatype: Handle,
    pub(crate) errors_return: Handle,
    pub(crate) in_place: usize,
    pub(crate) elements: Vec<(Handle, &'static [Element])>,
    mask: Handle,
}

static HOST: OnceLock<Host> = OnceLock::new();

/// The host, after [`Host::attach`].
#[inline]
pub fn host() -> &'static Host {
    HOST.get().expect("a plugin attaches to the host before anything else")
}

impl Host {
    /// Finds the host's functions and constants. It calls nothing that needs MPI to be initialised.
    ///
    /// `unhooked` is the reason to give if the plugin cannot have the host advance non-blocking calls.
    pub fn attach(shell: &'static dyn Shell, unhooked: Option<Reason>) -> Result<&'static Self, String> {
        let library = Library::get()?;
        let host = Self {
            library,
            shell,
            unhooked,
            mpi: Mpi::load(library)?,
            open_mpi: OpenMpi::load(library)?,
            byte: Predefined::BYTE.handle(library),
            null_communicator: Predefined::COMM_NULL.handle(library),
            null_info: Predefined::INFO_NULL.handle(library),
            world: Predefined::WORLD.handle(library),
            packed: Predefined::PACKED.handle(library),
            null_datatype: Predefined::DATATYPE_NULL.handle(library),
            errors_return: Predefined::ERRORS_RETURN.handle(library),
            in_place: library.family.in_place(),
            elements: DATATYPES.iter().map(|&(name, elements)| (name.handle(library), elements)).collect(),
            mask: Handle::MAX >> (64 - 8 * library.family.handle_bytes()),
        };
        for (name, op) in OPERATIONS {
            operator::declare(name.handle(library), op);
        }
        Ok(HOST.get_or_init(|| host))
    }

    /// Its binary interface.
    #[inline]
    pub fn family(&self) -> Family {
        self.library.family
    }

    /// The handle in a word that carried it as an argument.
    #[inline]
    pub fn handle(&self, word: usize) -> Handle {
        word & self.mask
    }

    /// Element `index` of an array of handles.
    ///
    /// # Safety
    /// The array has that element.
    #[inline]
    pub unsafe fn read_handle(&self, array: usize, index: usize) -> Handle {
        // SAFETY: the caller's promise, and the mask tells the width.
        unsafe {
            match self.mask {
                Handle::MAX => *(array as *const Handle).add(index),
                _ => *(array as *const u32).add(index) as Handle,
            }
        }
    }

    /// Whether `MPI_COMM_WORLD` exists. In a program that uses only sessions, it never does.
    pub fn has_world(&self) -> bool {
        let (mut initialized, mut finalized) = (0, 0);
        // SAFETY: both may be called at any time.
        unsafe {
            (self.mpi.Initialized)(&mut initialized);
            (self.mpi.Finalized)(&mut finalized);
        }
        initialized != 0 && finalized == 0
    }

    /// Turns the result of the host's `function` into ours.
    #[inline]
    pub fn check(&self, function: &str, code: c_int) -> Result {
        if code == 0 { Ok(()) } else { Err(self.failure(function, code)) }
    }

    #[cold]
    pub(crate) fn failure(&self, function: &str, code: c_int) -> Error {
        let (mut text, mut len) = ([0u8; 1024], 0);
        // SAFETY: no family's `MPI_MAX_ERROR_STRING` is longer.
        unsafe { (self.mpi.Error_string)(code, text.as_mut_ptr(), &mut len) };
        let text = CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy();
        Error::Failed(format!("{function} failed: {text}"))
    }

    /// Makes an MPI error code that says `why`. The message is also printed, since a fatal handler often ends
    /// the job before its own output is out.
    #[cold]
    pub fn error_code(&self, why: &dyn std::fmt::Display) -> c_int {
        /// Open MPI's `MPI_MAX_ERROR_STRING`, the shortest, less the terminator.
        const LONGEST: usize = 255;
        crate::say(why);
        let text: Vec<u8> =
            format!("tiercoll: {why}").bytes().filter(|&byte| byte != 0).take(LONGEST).collect();
        let (class, mut code) = (self.family().error_other(), 0);
        // SAFETY: the pointers are to an `int` and a C string.
        let added = unsafe {
            (self.mpi.Add_error_code)(class, &mut code) == 0
                && (self.mpi.Add_error_string)(code, CString::new(text).unwrap_or_default().as_ptr()) == 0
        };
        if added { code } else { class }
    }
}

/// An attribute's copy callback that copies nothing.
///
/// # Safety
/// `copied` can be written.
pub unsafe extern "C" fn never_copy(
    _: Handle,
    _: c_int,
    _: usize,
    _: usize,
    _: usize,
    copied: *mut c_int,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { *copied = 0 };
    0
}
