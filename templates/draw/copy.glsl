{% extends "base.glsl" %}
{% block fragment %}
uniform sampler2D picture;

void main() { result = texture(picture, gl_FragCoord.xy / pixels); }
{% endblock %}
