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
fn a_hidden_card_is_refused_with_the_variable_that_hid_it() {
    let project = Project::new(SMALL);
    for visible in ["", "-1", "GPU-8932f937"] {
        for flag in ["--devices=gpu:0", "--torch-device=cuda", "--torch-device=xpu"] {
            let mut learn = project.learn(flag);
            learn.env("CUDA_VISIBLE_DEVICES", visible);
            expect(learn, 1, &format!("CUDA_VISIBLE_DEVICES is {visible:?}"));
        }
    }
}
