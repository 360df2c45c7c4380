//! NVIDIA's run-time compiler, in the release that came with libtorch.
//!
//! It is opened by its versioned name, which the program's rpath finds beside libtorch. `cudarc` would try the bare
//! `libnvrtc.so` first. Only a system's toolkit has that name, and it may be older than the GPU.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::{null, null_mut};

type Program = *mut c_void;
/// Zero means success.
type Status = c_int;
type Strings = *const *const c_char;

/// The library stays loaded for the life of the process, so opening it again only finds it.
///
/// # Safety
/// `F` must be the type of function pointer that `nvrtc.h` gives the function.
unsafe fn function<F>(name: &str) -> Result<F, String> {
    let file = format!("libnvrtc.so.{}", tch::utils::version_cudart() / 1000);
    let [file, name] = [&file, name].map(|text| CString::new(text).expect("a name is text"));
    // SAFETY: the strings outlive the calls, `dlerror` has a message after a failure, and the caller vouches for `F`.
    unsafe {
        let library = libc::dlopen(file.as_ptr(), libc::RTLD_LAZY);
        let address = if library.is_null() { null_mut() } else { libc::dlsym(library, name.as_ptr()) };
        if address.is_null() {
            return Err(CStr::from_ptr(libc::dlerror()).to_string_lossy().into());
        }
        Ok(std::mem::transmute_copy(&address))
    }
}

fn check(status: Status) -> Result<(), String> {
    if status == 0 { Ok(()) } else { Err(format!("NVRTC failed with status {status}")) }
}

/// NVRTC's version, such as `13.0`, or why it cannot be loaded. libtorch must be a build for CUDA.
pub fn nvrtc_version() -> Result<String, String> {
    let (mut major, mut minor) = (0, 0);
    // SAFETY: this is the function's type.
    let version = unsafe { function::<extern "C" fn(&mut c_int, &mut c_int) -> Status>("nvrtcVersion") }?;
    check(version(&mut major, &mut minor)).map(|()| format!("{major}.{minor}"))
}

/// Compiles `source` to machine code. If NVRTC refuses it, the error is the compiler's log.
pub(super) fn compile(name: &CStr, source: &CStr, options: &[String]) -> Result<Vec<u8>, String> {
    type Create =
        unsafe extern "C" fn(&mut Program, *const c_char, *const c_char, c_int, Strings, Strings) -> Status;
    type Compile = unsafe extern "C" fn(Program, c_int, Strings) -> Status;
    type Destroy = unsafe extern "C" fn(&mut Program) -> Status;

    let options =
        Vec::from_iter(options.iter().map(|option| CString::new(&**option).expect("an option is text")));
    let pointers = Vec::from_iter(options.iter().map(|option| option.as_ptr()));
    let mut program = null_mut();
    // SAFETY: these are the functions' types, the strings outlive the calls, and `program` lives until the last one.
    unsafe {
        let create = function::<Create>("nvrtcCreateProgram")?;
        check(create(&mut program, source.as_ptr(), name.as_ptr(), 0, null(), null()))?;
        let compile = function::<Compile>("nvrtcCompileProgram")?;
        let outcome = match check(compile(program, pointers.len() as c_int, pointers.as_ptr())) {
            Ok(()) => output(program, "nvrtcGetCUBIN"),
            Err(error) => output(program, "nvrtcGetProgramLog").and_then(|log| {
                Err(format!("{error}: {}", String::from_utf8_lossy(&log).trim_end_matches('\0')))
            }),
        };
        check(function::<Destroy>("nvrtcDestroyProgram")?(&mut program))?;
        outcome
    }
}

/// Reads one of a program's outputs, through the function `getter` and its twin that gives the size.
///
/// # Safety
/// `program` must be live, and `getter` must name such a pair of functions.
unsafe fn output(program: Program, getter: &str) -> Result<Vec<u8>, String> {
    type Size = unsafe extern "C" fn(Program, &mut usize) -> Status;
    type Get = unsafe extern "C" fn(Program, *mut u8) -> Status;

    let mut size = 0;
    // SAFETY: by the caller's promise, and the buffer has the size that NVRTC asked for.
    unsafe {
        check(function::<Size>(&format!("{getter}Size"))?(program, &mut size))?;
        let mut bytes = vec![0; size];
        check(function::<Get>(getter)?(program, bytes.as_mut_ptr())).map(|()| bytes)
    }
}
