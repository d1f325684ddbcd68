// Sets bytes of an array. Unlike WebGPU's own copies it takes any alignment, repeats a pattern, and needs no new pass.
struct Job { start: u32, size: u32, source_start: u32, period: u32 }

@group(0) @binding(0) var<storage, read_write> destination: array<u32>;
@group(0) @binding(1) var<storage, read> source: array<u32>;
@group(0) @binding(2) var<uniform> job: Job;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u, @builtin(num_workgroups) groups: vec3u) {
    let word = job.start / 4 + id.y * groups.x * 64 + id.x;
    let end = job.start + job.size;
    if word * 4 >= end { return; }
    if (job.start | job.size | job.source_start | job.period) % 4 == 0 {
        destination[word] = source[(job.source_start + (word * 4 - job.start) % job.period) / 4];
        return;
    }
    var value = destination[word];
    for (var at = max(word * 4, job.start); at < min(word * 4 + 4, end); at++) {
        let place = job.source_start + (at - job.start) % job.period;
        value = insertBits(value, source[place / 4] >> (place % 4 * 8), at % 4 * 8, 8u);
    }
    destination[word] = value;
}
