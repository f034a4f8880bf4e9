//! Finding or fetching the ONNX Runtime library, and loading it.

use std::env::consts::{ARCH, OS};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use anyhow::{Context, Result, anyhow, ensure};
use cotlake_core::{Events, cache};
use ort::environment::Environment;
use sha2::{Digest, Sha256};

use crate::{Device, Gpu};

const VERSION: &str = "1.32.0";
/// The environment variable by which the Python package names the library of the `onnxruntime` that it depends on.
/// Unlike `ORT_DYLIB_PATH` it does not count for a GPU, which needs another build.
const CPU_RUNTIME: &str = "COTLAKE_CPU_RUNTIME";
/// The name under which every installation of pip for Python 3 is found.
const PIP: &str = "pip3";

/// Microsoft's wheel of ONNX Runtime for one operating system and CPU architecture.
struct Wheel {
    system: (&'static str, &'static str),
    platform: &'static str,
    library: &'static str,
    sha256: &'static str,
}

/// The wheels for CPython 3.12. The library in them does not use Python, so any pip can fetch them.
const WHEELS: [Wheel; 5] = [
    Wheel {
        system: ("linux", "x86_64"),
        platform: "manylinux_2_28_x86_64",
        library: "libonnxruntime.so.1.32.0",
        sha256: "99e1074c4b2197accd5073052a465361be17b89c093b8ffb6e6bd8f986c52df8",
    },
    Wheel {
        system: ("linux", "aarch64"),
        platform: "manylinux_2_28_aarch64",
        library: "libonnxruntime.so.1.32.0",
        sha256: "e36c187006e7a7c8b8d6d57f1a209dd63f52430dca6c282b177718ad6b841054",
    },
    Wheel {
        system: ("macos", "aarch64"),
        platform: "macosx_14_0_arm64",
        library: "libonnxruntime.1.32.0.dylib",
        sha256: "d52510bbbcc880c13b826f7d75cdf33ac5cf0bb864d960000fc29ce73f0cb83e",
    },
    Wheel {
        system: ("windows", "x86_64"),
        platform: "win_amd64",
        library: "onnxruntime.dll",
        sha256: "efe7456952c243a05a53d5b8732953625144642c2f3989094277f6217f0c0c40",
    },
    Wheel {
        system: ("windows", "aarch64"),
        platform: "win_arm64",
        library: "onnxruntime.dll",
        sha256: "64d394c69d561af3efd4d4f49dcac8f11d0ce135a20701c16d53b74056cd4cf8",
    },
];

/// The `onnxruntime-gpu` wheel. Its library loads the CUDA execution provider from the files beside it.
const CUDA_WHEEL: Wheel =
    Wheel { sha256: "09637f3e38a1addc308dec5ef825a36eeb786e9615f45ec76aa29909df5cdd36", ..WHEELS[0] };
const CUDA_PROVIDER: [&str; 2] = ["libonnxruntime_providers_shared.so", "libonnxruntime_providers_cuda.so"];

/// The process's one ONNX Runtime environment. The first call's device decides whether the CPU or the CUDA
/// build is loaded. The environment is never dropped, because unloading the library at exit can crash.
pub fn environment(device: Device, events: &Events) -> Result<&'static Environment> {
    // This fails before the large wheel for CUDA is fetched.
    device.gpus().try_for_each(Gpu::require)?;
    static ENVIRONMENT: OnceLock<Result<Environment, String>> = OnceLock::new();
    let load = || -> Result<Environment> {
        let path = locate(device, events)?;
        let builder = ort::init_from(&path).map_err(|error| {
            anyhow!(
                "cannot load ONNX Runtime from {}; point ORT_DYLIB_PATH at the library of version {VERSION}, \
                 or unset it to have that fetched: {error}",
                path.display()
            )
        })?;
        let environment = builder.with_name("cotlake").with_telemetry(false).build()?;
        // ONNX Runtime returns its errors as results; its own log would print them a second time.
        environment.set_log_level(ort::logging::LogLevel::Fatal);
        Ok(environment)
    };
    let loaded = ENVIRONMENT.get_or_init(|| load().map_err(|error| format!("{error:#}")));
    loaded.as_ref().map_err(|error| anyhow!("{error}"))
}

fn locate(device: Device, events: &Events) -> Result<PathBuf> {
    if let Some(path) = std::env::var_os("ORT_DYLIB_PATH").filter(|path| !path.is_empty()) {
        return Ok(path.into());
    }
    if let Some(path) = std::env::var_os(CPU_RUNTIME).filter(|_| device.gpus().next().is_none()) {
        return Ok(path.into());
    }
    for gpu in device.gpus() {
        ensure!(
            gpu.major_version()? != 10,
            "Microsoft's wheel of ONNX Runtime {VERSION} has no code for GPU {} (sm_100, such as a B200); \
             build its library for that, and name it in ORT_DYLIB_PATH",
            gpu.0
        );
    }
    let (package, wheels, beside) = match device {
        Device::Cpu | Device::Emulated => ("onnxruntime", &WHEELS[..], &[][..]),
        Device::Cuda(_) => ("onnxruntime-gpu", &[CUDA_WHEEL][..], &CUDA_PROVIDER[..]),
    };
    let wheel = wheels.iter().find(|wheel| wheel.system == (OS, ARCH)).with_context(|| {
        format!("cotlake knows no wheel of {package} {VERSION} for {OS} on {ARCH}; get its library, and name that in ORT_DYLIB_PATH")
    })?;
    let folder = cache::folder(&format!("{package}-{VERSION}-{}", wheel.platform))?;
    let path = folder.join(wheel.library);
    if !path.exists() {
        events.note(format!("Fetching ONNX Runtime {VERSION}, once, into {}", folder.display()));
        fetch(package, wheel, beside, &folder).with_context(|| {
            format!(
                "cannot fetch ONNX Runtime {VERSION}; either make pip work and run again, \
                 or download it from Microsoft's releases and name its library in ORT_DYLIB_PATH"
            )
        })?;
    }
    Ok(path)
}

fn pip_download(package: &str, wheel: &Wheel, into: &Path) -> Result<()> {
    let output = Command::new(PIP)
        .args("download --no-deps --only-binary=:all: --implementation=cp --python-version=3.12".split(' '))
        .args(["--platform", wheel.platform, &format!("{package}=={VERSION}"), "--dest", "."])
        .current_dir(into)
        .output()
        .with_context(|| format!("cannot run {PIP}"))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{PIP} said: {}", complaint.lines().next_back().unwrap_or_default());
    Ok(())
}

fn fetch(package: &str, wheel: &Wheel, beside: &[&str], folder: &Path) -> Result<()> {
    let scratch = tempfile::tempdir_in(folder)?;
    pip_download(package, wheel, scratch.path())?;
    let downloaded = std::fs::read_dir(scratch.path())?.next().context("pip saved no file")??;
    let bytes = std::fs::read(downloaded.path())?;
    let sha256: String = Sha256::digest(&bytes).iter().map(|byte| format!("{byte:02x}")).collect();
    ensure!(sha256 == wheel.sha256, "the wheel's SHA-256 is {sha256}, not {}", wheel.sha256);
    let mut archive = zip::ZipArchive::new(std::io::Cursor::new(bytes))?;
    // The library is unpacked last, because `locate` takes its presence to mean that all files are there.
    for name in beside.iter().chain([&wheel.library]) {
        let unpacked = scratch.path().join(name);
        let mut file = File::create(&unpacked)?;
        std::io::copy(&mut archive.by_name(&format!("onnxruntime/capi/{name}"))?, &mut file)?;
        file.sync_all()?;
        drop(file);
        std::fs::rename(unpacked, folder.join(name))?;
    }
    Ok(())
}
