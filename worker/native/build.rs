//! Builds the C++ shim, with its CUDA half when libtorch has one.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

fn main() {
    let lib = PathBuf::from(env::var("DEP_TCH_LIBTORCH_LIB").expect("torch-sys names libtorch's folder"));
    let libtorch = lib.parent().expect("libtorch's lib folder has a parent");
    // A PyTorch wheel keeps CUDA's libraries and headers in packages beside it.
    let nvidia = libtorch.join("../nvidia");

    let fetched_headers = check(libtorch);

    let mut shim = cc::Build::new();
    shim.cpp(true).std("c++17").opt_level(1).flag("-fopenmp").files(["shim/shim.cpp", "shim/frozen.cpp"]);
    ["include", "include/torch/csrc/api/include"]
        .iter()
        .for_each(|folder| system_include(&mut shim, &libtorch.join(folder)));
    shim.define("USE_DISTRIBUTED", None).define("USE_C10D_GLOO", None).include("shim").file("shim/group.cpp");
    let with_cuda = lib.join("libtorch_cuda.so").exists();
    if with_cuda {
        for packages in fetched_headers.iter().chain([&nvidia]) {
            ["cu13/include", "nccl/include"]
                .iter()
                .for_each(|folder| system_include(&mut shim, &packages.join(folder)));
        }
        shim.define("USE_C10D_NCCL", None).files(["shim/cuda.cpp", "shim/nccl.cpp"]);
    } else {
        shim.file("shim/no_cuda.cpp");
    }
    shim.compile("sedcoord_shim");
    if with_cuda {
        println!("cargo::rustc-link-lib=c10_cuda");
        println!("cargo::rustc-cfg=with_cuda");
    }
    println!("cargo::rustc-check-cfg=cfg(with_cuda)");

    // Link arguments do not pass to dependants, so their build scripts repeat this one.
    let folders = [lib.clone(), nvidia.join("cu13/lib"), nvidia.join("cuda_nvrtc/lib")];
    let rpath = env::join_paths(folders.iter().filter_map(|folder| folder.canonicalize().ok()))
        .expect("libtorch's path holds no colon");
    // The older kind of rpath also serves NVRTC when it opens its built-ins, and no LD_LIBRARY_PATH overrides it.
    let mut link_arg = format!("-Wl,--disable-new-dtags,-rpath,{}", rpath.display());
    if with_cuda {
        // Loading it is what gives libtorch its CUDA operations, so it must stay even if no symbol of it is named.
        link_arg += ",--push-state,--no-as-needed,-ltorch_cuda,--pop-state";
    }
    println!("cargo::metadata=link_arg={link_arg}");
    println!("cargo::rustc-link-arg={link_arg}");
    println!("cargo::rerun-if-changed=shim");
    println!("cargo::rerun-if-env-changed=SEDCOORD_CUDA_HEADERS");
}

/// Refuses another release, and gives the folder of the CUDA headers that it lacks. `cargo install` comes here too.
fn check(libtorch: &Path) -> Option<PathBuf> {
    let mut script = Command::new("../../scripts/check-libtorch");
    let checked =
        script.arg(libtorch).stderr(Stdio::inherit()).output().expect("the script is in the repository");
    assert!(checked.status.success(), "the worker cannot be built with {}", libtorch.display());
    let folder = String::from_utf8(checked.stdout).expect("the cache folder's path is UTF-8");
    Some(folder.trim_end()).filter(|folder| !folder.is_empty()).map(PathBuf::from)
}

/// As a system folder, so that the compiler warns about our code only.
fn system_include(shim: &mut cc::Build, folder: &Path) {
    shim.flag("-isystem").flag(folder);
}
