//! Finding GPUs.

use crate::{Project, SMALL, expect, output};

#[test]
#[ignore = "needs a GPU"]
fn looking_for_a_gpu_prints_nothing_else() {
    let project = Project::new(SMALL);
    let mut devices = project.command("devices");
    for variable in ["XDG_RUNTIME_DIR", "NODEVICE_SELECT", "CUDA_VISIBLE_DEVICES"] {
        devices.env_remove(variable);
    }
    let text = output(devices, 0);
    assert!(text.contains("gpu:0"), "{text}");
    assert!(text.lines().all(|line| line.starts_with("cpu:") || line.starts_with("gpu:")), "{text}");
}

#[test]
#[ignore = "needs a GPU"]
fn a_hidden_gpu_is_refused_with_the_variable_that_hid_it() {
    let project = Project::new(SMALL);
    expect(project.command("devices"), 0, "gpu:0");
    for visible in ["", "-1", "GPU-8932f937"] {
        for flag in ["--devices=gpu:0", "--torch-device=cuda", "--torch-device=xpu"] {
            let mut learn = project.learn(flag);
            learn.env("CUDA_VISIBLE_DEVICES", visible);
            expect(learn, 1, &format!("CUDA_VISIBLE_DEVICES is {visible:?}"));
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn cuda_means_the_gpu_that_there_is() {
    let project = Project::new(&SMALL.replace("3000", "1000"));
    output(project.learn("--torch-device=cuda"), 0);
    assert!(project.newest("results/ppo/Pendulum").progress.step >= 1000);
}

#[test]
fn a_missing_xpu_is_refused_with_the_devices_to_choose_from() {
    let project = Project::new(SMALL);
    let text = output(project.learn("--torch-device=xpu:99"), 1);
    assert!(text.contains("there is no xpu:99") && text.contains("cpu:0"), "{text}");
}
