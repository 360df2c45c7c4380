//! Lets this package's executables find libtorch with no environment set.

fn main() {
    let rpath =
        std::env::var("DEP_SEDCOORD_SHIM_LINK_ARG").expect("sedcoord-native names libtorch's folders");
    println!("cargo::rustc-link-arg={rpath}");
    // Several packages share this file, so no path relative to the package names it.
    println!("cargo::rerun-if-env-changed=DEP_SEDCOORD_SHIM_LINK_ARG");
}
