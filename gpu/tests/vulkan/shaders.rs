//! A user's own SPIR-V, from another compiler than the kernels'; and streams and events.

#![allow(unsafe_code)]

use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use tilefeed_compute::driver::{Grid, Kernel, Param};
use tilefeed_compute::{Class, Device, Error, Fault, Matrix, Metric};
use tilefeed_gpu::{Best, Gpu, vulkan};

use crate::common::{Outcome, fetch, send};
use crate::on_device;

const SCALE: &str = "
    layout(local_size_x = 64) in;
    layout(binding = 0) buffer Values { float values[]; };
    layout(push_constant) uniform Scalars { uint count; float factor; };
    void main() {
        if (gl_GlobalInvocationID.x < count) values[gl_GlobalInvocationID.x] *= factor;
    }";

/// Keeps lavapipe busy for about a millisecond a group.
const SLOW: &str = "
    layout(local_size_x = 64) in;
    layout(binding = 0) buffer Values { uint values[]; };
    void main() {
        uint x = values[1];
        for (int i = 0; i < 60000; i++) x = x * x + gl_GlobalInvocationID.x;
        atomicAdd(values[0], x);
    }";

fn compile(glsl: &str, target: &str) -> Outcome<Vec<u8>> {
    let folder = tempfile::tempdir()?;
    fs::write(
        folder.path().join("shader.comp"),
        format!("#version 450\n{glsl}"),
    )?;
    let output = Command::new("glslangValidator")
        .args(["--target-env", target, "shader.comp", "-o", "shader.spv"])
        .current_dir(&folder)
        .output()?;
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stdout)
    );
    Ok(fs::read(folder.path().join("shader.spv"))?)
}

fn load(gpu: &Gpu, spirv: &[u8], entry: &str) -> Result<Kernel, Error> {
    // SAFETY: the tests pass glslang's output, or bytes that are refused before a driver sees them.
    unsafe { vulkan::load(gpu.context(), spirv, &vulkan::sha256(spirv), entry) }
}

fn kernel(gpu: &Gpu, glsl: &str) -> Outcome<Kernel> {
    Ok(load(gpu, &compile(glsl, "vulkan1.2")?, "main")?)
}

#[test]
fn the_digest_is_sha_256() {
    let abc = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
    assert_eq!(vulkan::sha256(b"abc"), abc);
}

#[test]
#[ignore = "needs lavapipe and glslang"]
fn arguments_take_the_types_and_places_that_the_shader_gives() {
    const GLSL: &str = "
        #extension GL_ARB_gpu_shader_int64 : require
        layout(local_size_x = 2, local_size_y = 3) in;
        layout(binding = 0) readonly buffer In { double first; };
        layout(binding = 1) buffer Out { double results[]; };
        layout(push_constant) uniform Scalars { int a; uint64_t b; float c; vec2 d; double e; int64_t f; };
        void main() {
            double[6] all = double[](first + a, double(b), c, d.x - d.y, e, double(f));
            results[gl_LocalInvocationIndex] = all[gl_LocalInvocationIndex];
        }";
    on_device(|gpu| {
        // The two declare buffers, and list an entry point's variables, in different ways.
        for target in ["vulkan1.0", "vulkan1.2"] {
            use Param::{Buffer, F32, F64, I32, I64, U64};
            let kernel = load(gpu, &compile(GLSL, target)?, "main")?;
            assert_eq!(
                kernel.params(),
                [Buffer, Buffer, I32, U64, F32, F32, F32, F64, I64]
            );

            let (first, results) = (send(gpu, &[0.5_f64])?, gpu.context().allocate(48)?);
            let args = [
                (&first).into(),
                (&results).into(),
                (-2_i32).into(),
                (1_u64 << 40).into(),
                3.0_f32.into(),
                9.0_f32.into(),
                5.0_f32.into(),
                0.1_f64.into(),
                (-6_i64).into(),
            ];
            let stream = &mut gpu.context().stream()?;
            // SAFETY: the one group's six threads each write one of the six results.
            unsafe { stream.launch(&kernel, Grid::new([1; 3], [2, 3, 1]), &args)? };
            assert_eq!(
                fetch::<f64>(stream, &results)?,
                [-1.5, 2.0_f64.powi(40), 3.0, 4.0, 0.1, -6.0]
            );
        }
        Ok(())
    });
}

#[test]
#[ignore = "needs lavapipe and glslang"]
fn a_changed_shader_is_refused() {
    on_device(|gpu| {
        let spirv = compile(SCALE, "vulkan1.2")?;
        let digest = vulkan::sha256(&spirv);
        for at in [0, 8, spirv.len() / 2, spirv.len() - 1] {
            let mut changed = spirv.clone();
            changed[at] ^= 1;
            // SAFETY: the bytes with that digest are glslang's.
            let error =
                unsafe { vulkan::load(gpu.context(), &changed, &digest, "main") }.unwrap_err();
            let actual = vulkan::sha256(&changed);
            assert_eq!(
                error.to_string(),
                format!("shader main has the SHA-256 digest {actual}, not {digest}")
            );
        }
        Ok(())
    });
}

#[test]
#[ignore = "needs lavapipe and glslang"]
fn a_shader_that_cannot_be_launched_is_refused() {
    on_device(|gpu| {
        let with = |declaration: &str, statement: &str| {
            let out = "layout(binding = 0) buffer Out { float y; };";
            compile(
                &format!("{out} {declaration} void main() {{ {statement} }}"),
                "vulkan1.2",
            )
        };
        let scale = compile(SCALE, "vulkan1.2")?;
        let not_storage = "has a binding 1 that is not a storage buffer of set 0";
        for (spirv, entry, expected) in [
            (Vec::new(), "main", "is not SPIR-V"),
            (
                scale[..22].to_vec(),
                "main",
                "is not a whole number of words",
            ),
            (scale[..24].to_vec(), "main", "is not well-formed SPIR-V"),
            (scale.clone(), "mai", "has no compute entry point \"mai\""),
            (
                compile(SCALE, "vulkan1.3")?,
                "main",
                "is newer than SPIR-V 1.5",
            ),
            (
                with("layout(binding = 1) uniform U { float x; };", "y = x;")?,
                "main",
                not_storage,
            ),
            (
                with(
                    "layout(set = 1, binding = 1) buffer B { float x; };",
                    "y = x;",
                )?,
                "main",
                not_storage,
            ),
            (
                with(
                    "layout(binding = 1) buffer B { float x; } b[2];",
                    "y = b[1].x;",
                )?,
                "main",
                not_storage,
            ),
            (
                with(
                    "layout(push_constant) uniform P { mat2 m; };",
                    "y = m[0].x;",
                )?,
                "main",
                "has a push constant that is no number",
            ),
            (
                with("layout(binding = 40) buffer B { float x; };", "y = x;")?,
                "main",
                "has 41 buffers: the limit is",
            ),
            (
                with("layout(local_size_x = 64, local_size_y = 64) in;", "")?,
                "main",
                "has 4096 threads in a group",
            ),
        ] {
            let error = load(gpu, &spirv, entry).unwrap_err().to_string();
            assert!(error.contains(expected), "{error}");
        }
        Ok(())
    });
}

#[test]
#[ignore = "needs lavapipe and glslang"]
fn a_launch_that_does_not_fit_its_shader_is_refused() {
    on_device(|gpu| {
        let (scale, values) = (kernel(gpu, SCALE)?, send(gpu, &[1.0_f32])?);
        let args = [(&values).into(), 1_u32.into(), 2.0_f32.into()];
        let (grid, stream) = (Grid::covering(1, 64), &mut gpu.context().stream()?);
        for (grid, args, expected) in [
            (
                grid,
                [args[0], args[2], args[1]],
                "takes [Buffer, U32, F32]",
            ),
            (
                Grid::covering(1, 32),
                args,
                "has groups of [64, 1, 1] threads",
            ),
            (
                Grid::new([1, 1 << 31, 1], [64, 1, 1]),
                args,
                "is beyond the limit",
            ),
            (
                grid.with_shared_bytes(4),
                args,
                "only the shared memory that it declares",
            ),
        ] {
            // SAFETY: the shader touches only the first `count` values.
            let outcome = unsafe { stream.launch(&scale, grid, &args) };
            assert!(
                matches!(&outcome, Err(Error::Misuse(text)) if text.contains(expected)),
                "{outcome:?}"
            );
        }
        assert_eq!(fetch::<f32>(stream, &values)?, [1.0]);
        Ok(())
    });
}

#[test]
#[ignore = "needs lavapipe and glslang"]
fn streams_take_turns_through_events_and_pinned_memory() {
    on_device(|gpu| {
        let (context, scale) = (gpu.context(), kernel(gpu, SCALE)?);
        let (mut pinned, values) = (context.pin(4000)?, context.allocate(4000)?);
        bytemuck::cast_slice_mut(pinned.bytes()?).fill(3.0_f32);
        let mut streams = [context.stream()?, context.stream()?];
        let mut event = streams[1].upload(&mut pinned, 0, &values)?;
        for (turn, factor) in [2.0_f32, 0.5, 2.0].into_iter().enumerate() {
            let stream = &mut streams[turn % 2];
            stream.wait(&event)?;
            // More launches than one submission holds.
            for _ in 0..100 {
                let args = [(&values).into(), 999_u32.into(), factor.into()];
                // SAFETY: the shader touches only the first `count` values.
                unsafe { stream.launch(&scale, Grid::covering(999, 64), &args)? };
            }
            event = stream.record()?;
        }
        streams[1].wait(&event)?;
        streams[1].download(&values, &mut pinned, 0)?;
        drop((streams, values, scale));
        let results: &[f32] = bytemuck::cast_slice(pinned.bytes()?);
        assert_eq!(
            (&results[..999], results[999]),
            (&[3.0 * 2.0_f32.powi(100); 999][..], 3.0)
        );
        Ok(())
    });
}

#[test]
#[ignore = "needs lavapipe and glslang"]
fn slow_work_times_out_and_holds_up_no_launcher() {
    on_device(|gpu| {
        let thousands = match gpu.facts()?.class {
            Class::Software => 1,
            _ => 1000,
        };
        let (context, slow) = (gpu.context(), kernel(gpu, SLOW)?);
        let table = gpu.upload(Matrix::new(&[5.0, 1.0], 1)?.into())?;
        let (words, query) = (send(gpu, &[0_u32; 2])?, send(gpu, &[0.0_f32])?);
        let (ids, scores) = (context.allocate(4)?, context.allocate(4)?);
        let (mut launcher, stream) = (gpu.launcher(), &mut context.stream()?);
        let best = Best::new(1, &ids, &scores);
        launcher.search(stream, &table, &query, Metric::Dot, best)?;

        let (clock, start) = (Instant::now(), stream.record_timed()?);
        // SAFETY: the shader touches two words.
        unsafe {
            stream.launch(
                &slow,
                Grid::new([1000, thousands, 1], [64, 1, 1]),
                &[(&words).into()],
            )?
        };
        let end = stream.record_timed()?;
        context.set_timeout(Duration::from_millis(1));
        launcher.search(stream, &table, &query, Metric::L2, best)?;
        assert!(!end.is_done()?);
        assert_eq!(end.wait().unwrap_err().fault(), Some(Fault::Timeout));

        context.set_timeout(Duration::from_secs(60));
        let timed = end.since(&start)?;
        assert!(
            Duration::from_millis(1) < timed && timed < clock.elapsed(),
            "{timed:?}"
        );
        assert_eq!(start.since(&end)?, Duration::ZERO);
        assert_eq!(fetch::<i32>(stream, &ids)?, [1]);
        Ok(())
    });
}

#[test]
#[ignore = "needs lavapipe"]
fn the_facts_describe_the_device() {
    on_device(|gpu| {
        let facts = gpu.facts()?;
        assert_eq!(vulkan::facts(vulkan::count()? - 1)?.model, facts.model);

        assert!(facts.compute_capability >= Some((1, 2)) && facts.memory_bytes >= Some(1 << 27));
        let too_much = gpu.context().pin(1 << 50).unwrap_err();
        assert_eq!(too_much.fault(), Some(Fault::OutOfMemory));
        Ok(())
    });
}
