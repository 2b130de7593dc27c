//! Compiles the Poplar shim where there is an SDK, and records the reason where there is none.

fn main() {
    println!("cargo::rerun-if-changed=shim");
    println!("cargo::rustc-check-cfg=cfg(poplar)");
    match compile_shim() {
        Ok(()) => println!("cargo::rustc-cfg=poplar"),
        Err(reason) => println!("cargo::rustc-env=POPLAR_MISSING={reason}"),
    }
}

#[cfg(not(feature = "poplar"))]
fn compile_shim() -> Result<(), String> {
    Err("built without the `poplar` feature, which needs Graphcore's Poplar SDK".to_owned())
}

#[cfg(feature = "poplar")]
fn compile_shim() -> Result<(), String> {
    // The SDK's `enable` script sets this to Poplar's own folder.
    const VARIABLE: &str = "POPLAR_SDK_ENABLED";
    println!("cargo::rerun-if-env-changed={VARIABLE}");
    let sdk = std::env::var_os(VARIABLE).ok_or(format!(
        "built with no Poplar SDK: {VARIABLE} was not set; source the SDK's `enable` and rebuild"
    ))?;
    let sdk = std::path::Path::new(&sdk);
    let (headers, libraries) = (sdk.join("include"), sdk.join("lib"));
    if !headers.join("poplar/Engine.hpp").is_file() {
        return Err(format!(
            "built with no Poplar SDK: {VARIABLE} was {sdk:?}, which has no Poplar headers"
        ));
    }
    println!("cargo::rerun-if-changed={}", headers.display());
    cc::Build::new()
        .cpp(true)
        .std("c++17")
        .include(headers)
        .file("shim/poplar.cpp")
        .compile("tilefeed_poplar");
    // The tests' stand-in is all headers.
    if libraries.is_dir() {
        println!("cargo::rustc-link-search=native={}", libraries.display());
        println!("cargo::rustc-link-lib=poplar");
    }
    Ok(())
}
