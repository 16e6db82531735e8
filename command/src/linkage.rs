//! Which MPI a program is linked with, as the dynamic loader would find it.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use elf::ElfStream;
use elf::abi::PT_INTERP;
use elf::endian::AnyEndian;

/// A function that every MPI defines, and no profiler.
const LANDMARK: &str = "PMPI_Init";

/// A program's MPI.
pub enum Mpi {
    /// Open MPI 4.1 or 5.0, able to open components.
    WithComponents,
    /// An MPI that takes the preload library.
    WithoutComponents,
    /// Another release of Open MPI, or one whose files were renamed.
    Undecided,
    /// None yet: a script, an interpreter or a wrapper may start or open one.
    Unseen,
    /// Nothing can be put between the program and any MPI that it has.
    Static,
    /// An MPI library of another binary interface.
    Unknown(PathBuf),
}

/// What a program is linked with.
pub struct Linkage {
    pub mpi: Mpi,
    /// The runtime of AddressSanitizer, if that is among its libraries.
    pub sanitizer: Option<PathBuf>,
}

impl Linkage {
    /// Inspects `program` without running any of it.
    pub fn of(program: &Path) -> Self {
        let bare = |mpi| Self { mpi, sanitizer: None };
        let Some(elf) = open(program) else { return bare(Mpi::Unseen) };
        let Some(loader) = loader(program, &elf).filter(|_| !defines(program, &[LANDMARK])) else {
            return bare(Mpi::Static);
        };
        let libraries = libraries(&loader, program);
        let named = |prefix: &'static str| {
            let name = |path: &PathBuf| path.file_name().unwrap_or_default().as_bytes().to_vec();
            libraries.iter().filter(move |path| name(path).starts_with(prefix.as_bytes()))
        };
        let mpi = match named("libmp").find(|library| defines(library, &[LANDMARK])) {
            None => Mpi::Unseen,
            Some(library) if defines(library, &["ompi_mpi_comm_world"]) => {
                // The file names of Open MPI 4.1 and 5.0. For any other, the plugins decide among themselves.
                let file = library.canonicalize().unwrap_or_default().to_string_lossy().into_owned();
                let known = [".so.40.30.", ".so.40.40."].iter().any(|version| file.contains(version));
                let openers = ["mca_dl_dlopen_component", "mca_dl_libltdl_component"];
                match (named("libopen-pal").any(|library| defines(library, &openers)), known) {
                    (true, true) => Mpi::WithComponents,
                    (true, false) => Mpi::Undecided,
                    (false, _) => Mpi::WithoutComponents,
                }
            }
            Some(library) if defines(library, &["MPIR_Dup_fn", "PMPI_Abi_get_version"]) => {
                Mpi::WithoutComponents
            }
            Some(library) => Mpi::Unknown(library.clone()),
        };
        Self { mpi, sanitizer: named("libasan.").next().cloned() }
    }
}

fn open(path: &Path) -> Option<ElfStream<AnyEndian, File>> {
    ElfStream::open_stream(File::open(path).ok()?).ok()
}

/// The dynamic loader that a program names.
fn loader(program: &Path, elf: &ElfStream<AnyEndian, File>) -> Option<PathBuf> {
    let segment = elf.segments().iter().find(|segment| segment.p_type == PT_INTERP)?;
    let mut name = vec![0; segment.p_filesz.checked_sub(1)?.min(libc::PATH_MAX as u64) as usize];
    File::open(program).ok()?.read_exact_at(&mut name, segment.p_offset).ok()?;
    Some(OsStr::from_bytes(&name).into())
}

/// All the libraries that `loader` finds for `program`, from its lines `NAME => PATH (ADDRESS)`.
fn libraries(loader: &Path, program: &Path) -> Vec<PathBuf> {
    // The loader takes `$ORIGIN` from the path that it is given, and the kernel from the file's own.
    let program = program.canonicalize().unwrap_or_else(|_| program.into());
    let listing = Command::new(loader).arg("--list").arg(program).stdin(Stdio::null()).output();
    let listing = listing.map(|output| output.stdout).unwrap_or_default();
    let path = |line: &str| Some(line.rsplit(" => ").next()?.rsplit_once(" (")?.0.trim_start().into());
    String::from_utf8_lossy(&listing).lines().filter_map(path).collect()
}

/// Whether the object at `path` defines any of `names`.
fn defines(path: &Path, names: &[&str]) -> bool {
    let Some(mut elf) = open(path) else { return false };
    [ElfStream::dynamic_symbol_table, ElfStream::symbol_table].iter().any(|table| {
        table(&mut elf).ok().flatten().is_some_and(|(symbols, strings)| {
            let mut defined = symbols.iter().filter(|symbol| !symbol.is_undefined());
            defined.any(|symbol| strings.get(symbol.st_name as usize).is_ok_and(|name| names.contains(&name)))
        })
    })
}
