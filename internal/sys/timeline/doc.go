// Package timeline shows the benchmark where the time of a start goes. It does
// something only in a build with the tag "timeline".
package timeline
